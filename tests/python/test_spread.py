"""The spread of a spectrum that has no condition number."""

import lossland
import numpy as np
import pytest


def spectrum_of(values, **options):
    land = lossland.from_functions(
        lambda w: w @ (values * w) / 2, lambda w: values * w, lambda w, v: values * v, np.ones(len(values))
    )
    return land.spectrum(progress=False, **options)


def test_a_small_matrix_has_an_exact_spread():
    result = spectrum_of(np.array([3.0, 0, 0, -4]))
    assert result.condition_number is None
    assert (result.spread, result.spread_error) == (pytest.approx(4 / 2.5), 0)
    assert "spread" not in spectrum_of(np.array([1.0, 2])) and "spread" not in spectrum_of(np.zeros(2))


def test_the_error_of_a_large_one_is_a_standard_error():
    values = np.concatenate([[30, 20, 10, -5], np.linspace(-1, 2, 300)])
    results = [spectrum_of(values, top=2, bottom=1, seed=seed) for seed in range(12)]
    misses = [result.spread - 30 / np.sqrt(np.mean(values**2)) for result in results]
    assert 0.5 < np.linalg.norm(misses) / np.linalg.norm([result.spread_error for result in results]) < 2
