"""Absorbed effects against a regression on their dummies, under any weights."""

import numpy as np
import pytest
from pytest import approx

from svengine.models.absorbed.effects import demean
from svengine.models.absorbed.model import AbsorbedModel
from svengine.models.parts import Split
from svengine.models.regression.basis import whiten
from svengine.models.regression.least_squares import LeastSquares, LeastSquaresModel, fill_residual
from svengine.models.table import Table

N = 1_200


def panel(levels):
    random = np.random.default_rng(0)
    effects = [np.unique(random.integers(k, size=N), return_inverse=True)[1] for k in levels]
    x = random.normal(size=(2, N)) + sum(np.sin(each) for each in effects)
    y = x[0] * (1 + x[1]) + sum(np.cos(each) for each in effects) + random.normal(size=N)
    base, values = random.dirichlet(np.full(N, 5.0)), np.vstack([x, y])
    demean(values, effects, base)
    outcome = values[-1].copy()
    basis, values = whiten(values, base, ["a", "b"])
    coefficients, scale = fill_residual(values, outcome, base)
    contrast = basis.contrast(np.array([1.0, 0.0]), "a")
    rule = LeastSquares(contrast, contrast @ coefficients, scale)
    model = AbsorbedModel(LeastSquaresModel(Table(values, base), rule, 2), effects)
    design = np.column_stack([*x, *(np.eye(each.max() + 1)[each] for each in effects)])

    def on_dummies(weights):
        inverse = np.linalg.pinv(design.T * weights @ design, 1e-11, hermitian=True)
        fit = inverse @ (design.T @ (weights * y))
        return fit[0], (design @ inverse[0]) * (y - design @ fit)

    return model, on_dummies


@pytest.mark.parametrize("levels", [(40,), (6, 100), (20, 5, 9), (220, 210)], ids=str)
def test_estimate_and_influence_under_any_weights(levels):
    model, on_dummies = panel(levels)
    weights = np.vstack([model.base, np.random.default_rng(1).dirichlet(np.ones(N), 2)])
    for each, estimate, influence in zip(weights, *model.evaluate(weights)[:2], strict=True):
        expected = on_dummies(each)
        assert estimate == approx(expected[0], rel=1e-8)
        assert influence == approx(expected[1], abs=1e-5)


@pytest.mark.parametrize("levels", [(200,), (60, 8)], ids=str)
def test_each_cell_alone(levels):
    (model, on_dummies), codes = panel(levels), np.arange(N) % 3
    shares = np.bincount(codes, model.base)
    own = model.fit_each(Split(codes, shares, np.bincount(codes)))
    for cell in range(3):
        estimate, influence = on_dummies(model.base * (codes == cell) / shares[cell])
        assert own.estimate[cell] == approx(estimate, rel=1e-8)
        assert own.influence[codes == cell] == approx(influence[codes == cell], abs=1e-5)


def test_sums_for_each_cell_and_level_equal_refits_on_the_rows():
    (model, on_dummies), codes = panel((40,)), np.arange(N) % 3
    shares = np.bincount(codes, model.base)
    ratios = np.array([0.6, 0.3, 0.1]) / shares
    summed = model.over_cells([Split(codes, shares, np.bincount(codes))])
    estimate, slopes, _ = summed.evaluate(ratios[None], np.zeros(1, int), None)
    expected, influence = on_dummies(model.base * ratios[codes])
    assert estimate[0] == approx(expected)
    assert slopes[0] == approx(np.bincount(codes, model.base * influence), abs=1e-9)
