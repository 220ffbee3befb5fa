"""All covariates at once: a direction that a learner finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from svengine.arrays import Bools
from svengine.cells import Bins, Cells, cut
from svengine.errors import ArgumentError
from svengine.learners import assign_folds, check_learner, feature_matrix, learn_and_predict
from svengine.problem import Problem

ALL_COVARIATES = "all covariates"


@dataclass(frozen=True)
class Learned:
    """Bins of the influence as predicted from `columns`; by default, the estimand's covariates.

    The learner sees half of the rows, and only the other half is used to test the direction.
    Testing on predictions for the same rows, even cross-fitted ones, raises false alarms.
    """

    columns: Sequence[str] = ()
    learner: Any = "blend"
    seed: int = 0

    def __post_init__(self) -> None:
        names = (self.columns,) if isinstance(self.columns, str) else tuple(self.columns)
        object.__setattr__(self, "columns", names)
        check_learner(self.learner)

    def cells(self, problem: Problem, covariates: Sequence[str], bins: Bins) -> tuple[Cells, Bools]:
        """The cells, and the rows that the learner did not see."""
        names = self.columns or covariates
        if not names:
            raise ArgumentError("This estimand has no covariates; give Learned its columns.")
        sample, features = problem.sample, feature_matrix(problem.sample, names)
        # Rounding keeps tied rows in one order, whatever the last bits of their influence.
        influence = (problem.influence / (problem.influence.std() or 1.0)).round(9)
        held_out = assign_folds(sample, 2, self.seed, *features.T, influence) == 1
        train = (features[~held_out], influence[~held_out], sample.base[~held_out])
        predicted = learn_and_predict(self.learner, train, features, self.seed)
        effect = pd.Series(problem.estimate + problem.influence.std() * predicted)
        cells = cut(sample, ALL_COVARIATES, [effect], bins)
        return replace(cells, labels=[f"predicted {each}" for each in cells.labels]), held_out
