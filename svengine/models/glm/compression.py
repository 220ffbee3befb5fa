"""Compress a GLM's rows to the nodes of each direction; `nodes.py` fits on them."""

import numpy as np
import pandas as pd

from svengine.arrays import Floats, Ints, blocks, by_group, crossed, sums_by, sums_of_rows_by
from svengine.models.glm.likelihood import Likelihood
from svengine.models.glm.nodes import Nodes
from svengine.models.parts import Grouping

MOST_PATTERNS = 64  # of covariates; with 64 cells, a refit then costs what 4,000 rows do
_NODES_WANTED = 256  # about so many stand for a direction's rows, if they are not exact
_PREDICTOR_CUTS = np.array([-1.15, -0.67, -0.32, 0.0, 0.32, 0.67, 1.15])  # a normal's octiles
_TERM_CUTS = np.array([-0.8, 0.0, 0.8])  # the cut at the mean always parts two arms
_BINS = ((8, 4), (4, 4), (4, 2), (2, 2))  # of the predictor and of the term, finest first


def distinct_rows(columns: list[Floats], most: int) -> Ints | None:
    """A code for each distinct row of the columns, or None if there are over `most`."""
    mix = np.random.default_rng(0).uniform(1, 2, len(columns))
    for rows in (slice(2 * most), slice(None)):  # most tables show at once that they have more
        keys = sum(weight * column[rows] for weight, column in zip(mix, columns, strict=True))
        codes, distinct = pd.factorize(keys)
        if len(distinct) > most:
            return None
    same = all(np.allclose(by_group(codes, each)[codes], each, 1e-13, 1e-13) for each in columns)
    return codes if same else None


def exact_nodes(whole: Likelihood, fit: Floats, patterns: Ints, cells: Grouping) -> Nodes:
    """One for each pattern of covariates in each cell."""
    node, base, rank = crossed(patterns, cells.codes), whole.table.base, len(fit)
    mass, row = sums_by(node, base), by_group(node, np.arange(len(base)))
    outcome, design = sums_by(node, base * whole.outcome) / mass, whole.table.values[:, row].T
    nothing = np.zeros((len(cells.shares), rank * (rank + 1)))
    return Nodes(cells.codes[row], mass, outcome, whole.predictor(fit, row), design, nothing)


def approximate_nodes(
    whole: Likelihood, fit: Floats, term: Floats, directions: list[Grouping], grams: list[Floats]
) -> list[Nodes]:
    """`term` is the audited column net of the others, and `grams` are of one Newton step."""
    base, family, predictor = whole.table.base, whole.family, whole.predictor(fit)
    fine = _bins(predictor, base, _PREDICTOR_CUTS) * 4 + _bins(term, base, _TERM_CUTS)
    shapes = [
        next((a, b) for a, b in _BINS if a * b * len(cells.shares) <= _NODES_WANTED or a * b == 4)
        for cells in directions
    ]
    totals = [np.zeros((32 * len(cells.shares), len(fit) + 4)) for cells in directions]
    for rows in blocks(len(base), 4):
        outcome, eta = whole.outcome[rows], predictor[rows]
        curvature = family.derivatives(outcome, eta)[1]
        terms = np.vstack([np.ones(len(eta)), outcome, family.mean(eta), curvature])
        terms = np.vstack([terms, whole.table.values[:, rows] * curvature])
        terms = np.multiply(terms.T, base[rows, None], order="C")
        for cells, sums in zip(directions, totals, strict=True):
            sums += sums_of_rows_by(cells.codes[rows] * np.intp(32) + fine[rows], terms, len(sums))
    merged = (
        sums.reshape(-1, a, 8 // a, b, 4 // b, len(fit) + 4).sum(axis=(2, 4))
        for sums, (a, b) in zip(totals, shapes, strict=True)
    )
    return [_from_sums(whole, *each) for each in zip(merged, grams, strict=True)]


def _bins(values: Floats, base: Floats, cuts: Floats) -> Ints:
    mean = base @ values
    edges = mean + cuts * np.sqrt(base @ (values - mean) ** 2)
    return np.count_nonzero(values > edges[:, None], axis=0)


def _from_sums(whole: Likelihood, sums: Floats, grams: Floats) -> Nodes:
    """Nodes that, with what they leave of `grams`, keep each cell's gradient and Hessian."""
    sums, family = sums.reshape(len(grams), -1, sums.shape[-1]), whole.family
    cell, node = np.nonzero(sums[..., 3] > 1e-9 * whole.curvature * sums[..., 0])
    weight, outcome, mean, information = sums[cell, node, :4].T
    outcome, predictor = outcome / weight, family.link(mean / weight)
    design = sums[cell, node, 4:] / information[:, None]
    scores, curvatures = family.derivatives(outcome, predictor)
    mass = information / curvatures
    right = np.column_stack([design * information[:, None], mass * scores]) / whole.curvature
    products = (design[:, :, None] * right[:, None]).reshape(len(cell), -1)
    quadratic = grams[:, :-1].reshape(len(grams), -1) - sums_of_rows_by(cell, products, len(grams))
    return Nodes(cell, mass, outcome, predictor, design, quadratic)
