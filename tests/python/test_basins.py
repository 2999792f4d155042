"""align, merge and connect from Python, without any framework."""

import lossland
import numpy as np
import pytest


def test_a_permutation_that_is_planted_in_numpy_is_undone() -> None:
    land = lossland.load("mlp:2-8-2", "spirals")
    weights, order = land.by_name(land.point), np.random.default_rng(0).permutation(8)
    shuffled = weights | {name: weights[name][order] for name in ("fc1.weight", "fc1.bias")}
    shuffled["fc2.weight"] = weights["fc2.weight"][:, order]
    aligned = land.align(to=shuffled)
    np.testing.assert_equal(aligned.weights, weights)
    np.testing.assert_equal(order[aligned.units[0].order[0]], np.arange(8))
    np.testing.assert_equal(land.merge(to=[shuffled, aligned]).weights, weights)


def test_a_formula_is_connected_to_a_point() -> None:
    found = lossland.from_formula("(x1^2 - 1)^2 + (x2 + x1^2 - 1)^2", at=(-1, 0)).connect(
        to=(1, 0), saddle=True
    )
    assert (found.line_barrier, found.barrier) == pytest.approx((2, 1), abs=0.01)
    assert found.saddle.point == pytest.approx([0, 1], abs=1e-8)


def test_functions_are_connected_to_a_point_of_their_own_form() -> None:
    def height(w: dict[str, np.ndarray]) -> float:
        return float(w["x"] @ w["x"] - 1)

    land = lossland.from_functions(
        lambda w: height(w) ** 2, lambda w: {"x": 4 * height(w) * w["x"]}, None, {"x": np.array([1.0, 0, 0])}
    )
    found = land.connect(to={"x": np.array([-1.0, 0, 0])}, bends=2, steps=30)
    assert found.line_barrier == 1 and found.barrier < 0.01
