"""What a forecast rests on, in words."""

from svengine.forecast.constants import Constants
from svengine.forecast.profile import Profile

_FAMILY_WORDS = {
    "coefficient": "regression coefficients",
    "effect": "randomised effects",
    "mean": "means and shares",
    "loss": "model losses",
    "auc": "models' AUCs",
    "published": "estimates of all kinds",
}
NOTHING = "The estimate has no usable standard error, so any value, on either side, could follow."
_PLAIN_COMPARISON = (
    "They stand in for any comparison of two groups, randomised or not, that no covariate of the "
    "model is seen to tell apart."
)
_SCOPE = "It describes populations that differ as regions, years and sites do, and can miss."


def of_study(profile: Profile, constants: Constants, target_variables: int) -> str:
    """For a forecast from one study, with so many of a target's covariates."""
    own = "this study alone"
    if profile.variables:
        own = f"how this study's estimate varies along {_count(profile.variables, 'variable')}"
    if target_variables:
        own += f", on how the target differs in {_count(target_variables, 'covariate')}"
    return resting_on(own, profile, constants)


def resting_on(own: str, profile: Profile, constants: Constants) -> str:
    """`own` is the user's own evidence."""
    family = _FAMILY_WORDS[profile.family]
    rests = (
        f"It rests on {own}, and on how far {family} moved between real populations in "
        f"{constants.collections} public collections."
    )
    borrowed = (
        f"The {profile.borrower} has no calibration of its own, and borrows that of {family}."
    )
    if not profile.borrower:
        borrowed = _PLAIN_COMPARISON if profile.family == "effect" else ""
    return " ".join(filter(None, [rests, borrowed, _SCOPE]))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
