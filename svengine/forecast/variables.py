"""A study's variables as the forecast reads them, however they happen to be coded."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from svengine.arrays import Floats, Ints, crossed, is_constant_within, sums_by

_SOME_THEN_ALL = slice(500), slice(None)  # a few rows tell most pairs of variables apart


class Variable(NamedTuple):
    """A direction's cells, on the rows that are looked at."""

    codes: Ints
    shares: Floats
    ordered: int  # how many of the first cells run in order

    def merged(self, most: int) -> Ints:
        """The group of each cell. Only cells that run in order merge."""
        groups = np.arange(len(self.shares))
        if self.ordered > most:
            groups[: self.ordered] = most * _ranks(self.shares[: self.ordered]) + 1e-9
        return groups

    def as_number(self) -> Floats:
        """Each cell's standardised rank or, among unordered levels, whether it is the commonest."""
        shares = self.shares
        in_order = self.ordered or len(shares) == 2  # two levels of one size have no commonest
        scores = _ranks(shares) if in_order else 1.0 * (shares == shares.max())
        scores -= shares @ scores
        return np.asarray(scores / (np.sqrt(shares @ scores**2) or 1.0))


def distinct(variables: dict[str, Variable], weights: Floats) -> dict[str, Variable]:
    """By the same names, but a category's dummies are one variable, as are a column's copies."""
    result = dict(variables)
    for names, codes in _categories(variables):
        result |= dict.fromkeys(names, Variable(codes, sums_by(codes, weights), 0))
    known: list[Variable] = []
    for name, variable in result.items():
        result[name] = next((each for each in known if _are_same(each, variable)), variable)
        known.append(result[name])
    return result


def once_each(variables: Iterable[Variable]) -> list[Variable]:
    return list({id(each): each for each in variables}.values())


def _categories(variables: dict[str, Variable]) -> list[tuple[list[str], Ints]]:
    """The sets of two-valued variables that are a category's dummies, and each row's level.

    A further dummy divides one level of the category so far, where another variable divides more.
    """
    found: list[tuple[list[str], Ints]] = []
    for name, variable in variables.items():
        if len(variable.shares) != 2:
            continue
        for place, (names, codes) in enumerate(found):
            both = (crossed(codes[at], variable.codes[at]) for at in _SOME_THEN_ALL)
            if all(each.max() <= int(codes.max()) + 1 for each in both):
                found[place] = [*names, name], crossed(codes, variable.codes)
                break
        else:
            found.append(([name], variable.codes))
    return [each for each in found if len(each[0]) > 1]


def _are_same(one: Variable, other: Variable) -> bool:
    if one is other or len(one.shares) != len(other.shares):
        return one is other
    return all(is_constant_within(one.codes[at], other.codes[at]) for at in _SOME_THEN_ALL)


def _ranks(shares: Floats) -> Floats:
    """The share of the weight below the middle of each cell."""
    return np.asarray((shares.cumsum() - shares / 2) / shares.sum())
