"""A regression as the equations Σ w·x·score(x·β) = 0, which hold under the weights that fit β."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from svengine.arrays import Floats

if TYPE_CHECKING:
    from svengine.models.base import Model


class Equations(ABC):
    """β is measured from the base fit, in units that leave scores and curvatures of order 1."""

    design: Floats  # (p, n), whitened
    contrast: Floats  # of length 1
    unit: float  # the estimate is the base one plus unit × contrast·β
    variance: float  # cᵀH⁻¹c at base, for the contrast c and H = Σ w·curvature·x·xᵀ

    @abstractmethod
    def respond(self, rows: slice, predictor: Floats) -> tuple[Floats, Floats | float]:
        """These rows' scores where x·β is `predictor`, and their curvatures, which are −score′."""

    @abstractmethod
    def bend(self, rows: slice, predictor: Floats) -> Floats | float:
        """The slope of the curvature."""

    @abstractmethod
    def refit(self, part: "Model", weights: Floats) -> tuple[Floats, Floats]:
        """β and H⁻¹c under `weights`, on the model itself or on a part of it from `on_rows`."""
