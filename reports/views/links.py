"""Which page shows each result of a run, and which results belong together."""

from collections import defaultdict

from reports.names import page_name
from reports.stored import Row, StoredRun


class Links:
    def __init__(self, stored: StoredRun) -> None:
        self._pools = {_group(pool): pool for pool in stored.pools}
        self._members: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        self._units = {}
        for unit in stored.units:
            self._members[_group(unit)].append(unit)
            pool = self.yardstick(unit)
            # Left out is what changes from run to run and is not on the page.
            shown = unit._replace(run_id=None, rank=None, position=None)
            self._units[_identity(unit)] = page_name(tuple(shown), pool and pool.key)
        self._pool_pages = {
            group: page_name(_timeless(pool), sorted(map(self.unit, self.members(pool))))
            for group, pool in self._pools.items()
        }

    def unit(self, row: Row) -> str:
        """The page of the unit that a row names, or "" if this run has no such unit."""
        return self._units.get(_identity(row), "")

    def pool(self, pool: Row) -> str:
        return self._pool_pages[_group(pool)]

    def transfer(self, transfer: Row) -> str:
        return page_name(_timeless(transfer))

    def members(self, pool: Row) -> list[Row]:
        """The audited units that a pool is drawn from."""
        return self._members[_group(pool)]

    def yardstick(self, unit: Row) -> Row | None:
        """The pool whose studies a unit's finding is measured against: its parts, or its peers."""
        if unit.finding is None:
            return None
        own_parts = self._pools.get((unit.estimand, unit.term, unit.study))
        return own_parts or self._pools.get(_group(unit))


def _identity(row: Row) -> tuple[str, ...]:
    return row.study, row.estimand, row.term


def _group(row: Row) -> tuple[str, ...]:
    return row.estimand, row.term, row.parent


def _timeless(row: Row) -> tuple[object, ...]:
    return tuple(row._replace(run_id=None))
