"""The user's own estimand: estimating equations, or a smooth function of the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from svengine.data.directions import columns_named
from svengine.data.sample import Sample
from svengine.errors import ArgumentError
from svengine.estimands.base import Estimand
from svengine.estimands.keys import Function
from svengine.learners import feature_matrix
from svengine.models.base import Model
from svengine.models.functional import EquationsModel, FunctionalModel


@dataclass(frozen=True)
class Custom(Estimand):
    """Your own estimand. Give `equations` with `start`, or `function` with `gradient`.

        Σ wᵢ ψ(θ, rowᵢ) = 0,    or    θ = f(w)

    Args:
        columns: Those that `data` holds below, on the complete rows.
        equations: ψ. `equations(theta, data)` returns an (n, k) array. Each of its rows may depend
            only on `theta` and on its own row of `data`, which is checked.
        start: k values near the solution.
        index: The estimand is `theta[index]`.
        function: f. `function(weights, data)` returns the estimate.
        gradient: `gradient(weights, data)` returns its n derivatives, which are checked.

    >>> import pandas as pd, svengine as sv
    >>> log_mean = sv.Custom(["y"], lambda theta, data: data.y - np.exp(theta[0]), start=[0])
    >>> round(sv.s_value(pd.DataFrame({"y": [0.5, 1.5, 4]}), log_mean).estimate, 3)
    0.693

    Reference: Stefanski and Boos (2002), "The calculus of M-estimation".
    """

    columns: Sequence[str] = ()  # type: ignore[assignment]  # it is made a tuple below
    equations: Function | None = None
    start: Sequence[float] | None = None
    index: int = 0
    function: Function | None = None
    gradient: Function | None = None
    kind = term = "custom"
    cost = 50.0

    def __post_init__(self) -> None:
        given = [x is not None for x in (self.equations, self.start, self.function, self.gradient)]
        if given not in ([True, True, False, False], [False, False, True, True]):
            raise ArgumentError("Custom takes equations and start, or function and gradient.")
        start = None if self.start is None else tuple(np.atleast_1d(self.start).astype(float))
        if start is not None and not 0 <= self.index < len(start):
            raise ArgumentError(f"index is {self.index}, but start has {len(start)} values.")
        vars(self).update(columns=columns_named(self.columns), start=start)
        if not self.columns:
            raise ArgumentError("Custom needs columns: those that its functions read.")

    @property
    def description(self) -> str:
        return f"Custom estimand on {', '.join(self.columns)}"

    def bind(self, sample: Sample) -> Model:
        data = pd.DataFrame({name: sample.column(name).array for name in self.columns})
        features = feature_matrix(sample, self.columns).T
        equations, function, gradient = self.equations, self.function, self.gradient
        if equations is not None:
            start = np.array(self.start)
            model = EquationsModel(
                lambda theta: equations(theta, data), start, self.index, sample.base, features
            )
            _require_own_rows(lambda rows: equations(model.start + 0.01 * model.steps, rows), data)
            return model
        assert function is not None and gradient is not None
        return FunctionalModel(
            lambda w: function(w, data), lambda w: gradient(w, data), sample.base, features
        )


def _require_own_rows(equations: Callable[[pd.DataFrame], Any], data: pd.DataFrame) -> None:
    """Overwrite half of the rows, then the other half, and see whether the rest notice.

    A mean or a rank that is taken inside the equations would stay put while the weights move, so
    the witness would be false. Each level's first row is kept, since codes may depend on it.
    """
    rows = np.arange(len(data))
    repeated = np.ones(len(data), dtype=bool)
    for _, column in data.items():
        if (again := column.duplicated().to_numpy()).mean() > 0.5:
            repeated &= again
    expected = np.asarray(equations(data.copy()), dtype=float).reshape(len(data), -1)
    rounding = 1e-9 * np.abs(expected).max(axis=0)
    half = np.random.default_rng(0).random(len(data)) < 0.5
    for overwritten in (repeated & half, repeated & ~half):
        changed = data.iloc[np.where(overwritten, 0, rows)].reset_index(drop=True)
        try:
            found = np.asarray(equations(changed), dtype=float).reshape(expected.shape)
        except Exception:  # each row is a real one, so only their company can be at fault
            found = np.full(expected.shape, np.nan)
        if not (np.abs(found - expected) <= rounding)[~overwritten].all():
            raise ArgumentError(
                "Each row of equations may depend only on theta and on its own row of the data, "
                "but some change with other rows. Make a mean, or any other summary, a parameter "
                "with an equation of its own, and compute a lag as a column beforehand."
            )
