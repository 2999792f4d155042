"""Closures of named terms and of residuals, against dense float64 matrices."""

import lossland
import numpy as np
import pytest
import torch
from torch import nn


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(1, 24), nn.Tanh(), nn.Linear(24, 1)).double()


def residuals(model):
    x = torch.linspace(0, 1, 9).double()[:, None].requires_grad_()
    u = model(x)
    (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    return {"equation": slope - u**2, "value": u}


def losses(model):
    return {name: values.square().mean() for name, values in residuals(model).items()}


def jacobian(values, model, again=False):
    options = {"retain_graph": True, "create_graph": again, "materialize_grads": True}
    rows = [torch.autograd.grad(value, [*model.parameters()], **options) for value in values.flatten()]
    return torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])


def hessians(model):
    return {
        name: jacobian(jacobian(x, model, again=True), model).numpy() for name, x in losses(model).items()
    }


def dense(land, matrix="hessian"):
    return land.hessian(matrix) @ np.eye(land.point.size)


@pytest.mark.parametrize("given", [{"closure": losses}, {"residuals": residuals}])
def test_each_term_has_a_landscape_and_they_add_up(model, given):
    land = lossland.from_torch(model, weight_decay=0.5, **given)
    model[0].weight.data *= 2
    land, expected = land.at(model), hessians(model)
    assert list(land.terms) == ["equation", "value"]
    for name, term in land.terms.items():
        assert term.loss() == pytest.approx(losses(model)[name].item(), rel=1e-12)
        np.testing.assert_allclose(dense(term), expected[name], atol=1e-11)
    np.testing.assert_allclose(dense(land), sum(expected.values()) + 0.5 * np.eye(73), atol=1e-11)


def test_a_command_runs_term_by_term(model):
    land, expected = lossland.from_torch(model, closure=losses), hessians(model)
    expected["sum"] = sum(expected.values()) + 0.5 * np.eye(73)
    found = land.spectrum(top=1, by_term=True, weight_decay=0.5, progress=False)
    tops = {name: result.top[0] for name, result in found.results.items()}
    assert tops == pytest.approx({name: np.linalg.eigvalsh(matrix)[-1] for name, matrix in expected.items()})
    equation, value, whole = land.slice(x=(-1, 1, 5), by_term=True, progress=False).results.values()
    np.testing.assert_allclose(equation.loss + value.loss, whole.loss)
    with pytest.raises(lossland.InputError, match="dict of named terms"):
        land.terms["value"].spectrum(by_term=True)


def test_residuals_have_a_gauss_newton_matrix(model):
    land = lossland.from_torch(model, residuals=residuals)
    jacobians = {name: jacobian(values, model).numpy() for name, values in residuals(model).items()}
    expected = {name: 2 * rows.T @ rows / len(rows) for name, rows in jacobians.items()}
    for name, term in land.terms.items():
        np.testing.assert_allclose(dense(term, "gauss-newton"), expected[name], atol=1e-11)
    np.testing.assert_allclose(dense(land, "gauss-newton"), sum(expected.values()), atol=1e-11)
    lone = lossland.from_torch(model, residuals=lambda: residuals(model)["value"])
    np.testing.assert_allclose(dense(lone, "gauss-newton"), expected["value"], atol=1e-11)
    with pytest.raises(lossland.InputError, match="residuals="):
        lossland.from_torch(model, closure=losses).spectrum(matrix="gauss-newton")


def test_the_spread_stands_in_for_the_condition_number(model):
    result = lossland.from_torch(model, closure=losses).spectrum(top=2, bottom=1, progress=False)
    values = np.linalg.eigvalsh(sum(hessians(model).values()))
    expected = np.abs(values).max() / np.sqrt(np.mean(values**2))
    assert values[0] < 0 and result.condition_number is None
    assert abs(result.spread - expected) <= 4 * result.spread_error < 0.01 * expected


@pytest.mark.parametrize(
    ("closure", "message"),
    [
        (lambda model: {}, "without any terms"),
        (lambda model: losses(model) | {"epoch": 3}, "the term 'epoch' must be"),
        (lambda model: losses(model) | {"loss": sum(losses(model).values())}, "their sum already"),
        (lambda model: (u := residuals(model)["value"]) - u.mean(), "residuals=..."),
    ],
)
def test_what_would_be_misread_is_refused(model, closure, message):
    with pytest.raises(lossland.InputError, match=message):
        lossland.from_torch(model, closure=closure)
