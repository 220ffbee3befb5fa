"""One estimand against one threshold: its s-values, their bands, and its shift curves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from svengine.arrays import Floats
from svengine.data.directions import Cells
from svengine.data.sample import Sample
from svengine.errors import ArgumentError
from svengine.inference.band.search import Band
from svengine.inference.band.tails import Tails
from svengine.inference.cell_sums import Scores
from svengine.inference.evidence import Evidence
from svengine.inference.explanations.movers import carrying_rows, describe_movers
from svengine.inference.intervals import overall_interval
from svengine.inference.subgroups import CellFits, fit_cells
from svengine.inference.svalue import OVERALL, Columns, SValue
from svengine.models.base import Model
from svengine.problem import Problem
from svengine.solvers.problem import CellShares, direction_batches
from svengine.solvers.search.directional import reach_along
from svengine.solvers.search.overall import reach, reach_from_witness
from svengine.solvers.solution import Solution, check_witness
from svengine.solvers.weights import effective_size


class Analysis:
    """Everything is solved on first use, and once."""

    def __init__(self, problem: Problem, threshold: float, directions: Sequence[Cells]) -> None:
        if not isinstance(threshold, int | float | np.number) or not np.isfinite(threshold):
            raise ArgumentError(f"The threshold must be a finite number, not {threshold!r}.")
        self.problem, self.sample, self.threshold = problem, problem.sample, float(threshold)
        self.directions = directions
        model, self.target = problem.model.at_threshold(self.threshold)
        # A quantile is not smooth in the weights, so the share past the threshold stands in.
        self.smooth = problem if model is problem.model else Problem(problem.sample, model)

    def overall(self, variables: Sequence[str]) -> SValue:
        """`variables` are those whose movement under the witness is described."""
        solution = self.overall_solution
        witness, kl = solution.weights, solution.kl
        result = self._result(OVERALL, solution, kl, *overall_interval(self.smooth, witness, kl))
        if witness is None:
            return result
        rows, concentrated = carrying_rows(self.smooth, witness)
        return replace(
            result,
            ess=effective_size(witness, self.sample.counts),
            carrying_rows=rows,
            concentrated=concentrated,
            mover_columns=describe_movers(self.sample, variables, witness),
            witness=partial(_as_series, self.sample, witness),
        )

    def directional(self) -> list[SValue]:
        return [self._along(index, each) for index, each in enumerate(self.evidence)]

    @cached_property
    def overall_solution(self) -> Solution:
        model = self.smooth.model
        solution = reach(model, self.target)
        for each in self.evidence:  # a shift along a direction is one of all the reweightings
            if each.witness is not None and each.kl < solution.kl and not model.is_linear:
                weights = _spread_over_rows(self.sample, each.cells, each.witness)
                solution = reach_from_witness(model, weights, self.target)
        if solution.weights is not None:
            check_witness(model, model.evaluate(solution.weights[None]), self.target)
        return solution

    @cached_property
    def evidence(self) -> list[Evidence]:
        """For each direction, with its witness if it has one."""
        model, target = self.smooth.model, self.target
        # A share's variance at the threshold is known, even where every row agrees.
        floor = max(target * (1 - target), 0.0) if model.is_share else 0.0
        scores = Scores(self.sample, self.smooth.influence, model.information, floor)
        parts = zip(self.directions, scores.over(self.directions), self.own_fits, strict=True)
        shared = partial(Evidence, self.smooth, target, scores, Tails(self.smooth))
        evidence = [
            shared(cells, sums, int(np.isfinite(fits.effect_se).sum()))
            for cells, sums, fits in parts
        ]
        if self.smooth.estimate == target:
            return [replace(e, solution=Solution("solved", e.cells.shares, 0.0)) for e in evidence]
        movable = {index: each.cells for index, each in enumerate(evidence) if each.movable}
        for batch, cells in landscapes(model, movable):
            own = [self.own_fits[index].effect for index in batch]
            for index, solution in zip(batch, reach_along(cells, target, own), strict=True):
                evidence[index].solution = solution
        return evidence

    def adopt(self, index: int, solution: Solution) -> None:
        """Take a nearer flip along a direction, which its curve has found and the search missed."""
        self.evidence[index] = replace(self.evidence[index], solution=solution)
        vars(self).pop("band_reach", None)

    @cached_property
    def bands(self) -> list[tuple[list[int], Band]]:
        """For the directions that can move and be tested, in batches."""
        bounds = {
            index: each.bounds
            for index, each in enumerate(self.evidence)
            if each.movable and not each.cells.untestable
        }
        finer = {index: each.cells for index, each in bounds.items()}
        return [
            (batch, Band(cells.screen, [bounds[index] for index in batch]))
            for batch, cells in landscapes(self.smooth.model, finer)
        ]

    @cached_property
    def band_reach(self) -> dict[int, tuple[float, float]]:
        """The KL at which each band meets the threshold, and its margin there."""
        reached = {}
        for batch, band in self.bands:
            evidence = [self.evidence[index] for index in batch]
            hints = [self.evidence[i].hints(self.own_fits[i], self.threshold) for i in batch]
            found = band.reach(self.target, evidence[0].side, hints)
            for index, each, (kl, bound) in zip(batch, evidence, found, strict=True):
                reached[index] = (
                    min(kl * each.budget_factor, each.kl, each.solution.pole_kl),
                    bound.margin,
                )
        return reached

    @cached_property
    def own_fits(self) -> list[CellFits]:
        """For each direction, the estimand fitted to each cell alone."""
        return [fit_cells(self.problem, cells) for cells in self.directions]

    def _along(self, index: int, evidence: Evidence) -> SValue:
        cells, witness, test = evidence.cells, evidence.witness, evidence.heterogeneity
        unsure = bool(cells.untestable or cells.lost)
        tested = evidence.movable and not cells.untestable
        adjusted, ess = evidence.adjusted_kl, np.nan
        cleared = 0.0 if unsure else self.band_reach[index][0] if tested else np.inf
        cleared = min(cleared, evidence.kl)
        if witness is not None:
            ess = effective_size(_spread_over_rows(self.sample, cells, witness), self.sample.counts)
        p_differ = test.p if tested else np.nan
        return self._result(
            cells.name,
            evidence.solution,
            adjusted,
            evidence.lowest_s() if tested else 0.0,
            float(np.exp(-cleared)),
            tolerance=float(np.sqrt(2 * cleared)),
            ess=ess,
            p_noise=float(np.maximum(p_differ, evidence.p_beyond)),
            p_heterogeneity=p_differ,
            p_interaction=self.own_fits[index].p_interaction,
            wald=test.wald,
            wald_df=test.df,
            movable=evidence.movable or unsure,
            testable=not cells.untestable,
            note=cells.note,
            cell_columns=_cell_columns(cells, self.own_fits[index], witness),
            witness=None if witness is None else partial(_as_series, self.sample, witness, cells),
        )

    def _result(
        self,
        along: str,
        solution: Solution,
        adjusted_kl: float,
        low: float,
        high: float,
        **more: Any,
    ) -> SValue:
        kl, adjusted = solution.kl, float(np.exp(-adjusted_kl))
        return SValue(
            along=along,
            estimate=self.problem.estimate,
            std_error=self.problem.std_error,
            threshold=self.threshold,
            status="unreachable" if np.isinf(kl) else "solved",
            proved=solution.proved,
            s=float(np.exp(-kl)),
            kl=float(kl),
            s_adjusted=adjusted,
            ci_low=min(low, adjusted),
            ci_high=high,
            **more,
        )


def landscapes(
    model: Model, directions: dict[int, Cells]
) -> Iterator[tuple[list[int], CellShares]]:
    """The directions' keys and their landscape, as many at a time as memory allows."""
    keys, cells = list(directions), list(directions.values())
    for batch in direction_batches(model, cells):
        yield [keys[at] for at in batch], CellShares(model, [cells[at] for at in batch])


def _cell_columns(cells: Cells, fits: CellFits, witness: Floats | None) -> Columns:
    count = len(cells.labels)
    return {
        "position": list(range(count)),
        "cell": cells.labels,
        "low": cells.low.tolist(),
        "high": cells.high.tolist(),
        "n": cells.counts.round().astype(int).tolist(),
        "share": cells.shares.tolist(),
        "shifted_share": [np.nan] * count if witness is None else witness.tolist(),
        "effect": fits.effect.tolist(),
        "effect_se": fits.effect_se.tolist(),
        "effect_note": fits.note,
    }


def _spread_over_rows(sample: Sample, cells: Cells, shares: Floats) -> Floats:
    weights = (shares / cells.shares).take(cells.codes)
    weights *= sample.base
    return weights


def _as_series(sample: Sample, weights: Floats, cells: Cells | None = None) -> pd.Series:
    """With `cells`, the weights are their shares. Rows get theirs only if someone asks."""
    on_rows = weights if cells is None else _spread_over_rows(sample, cells, weights)
    return pd.Series(on_rows, sample.index, name="weight")
