"""The results that a run can reuse: stored earlier, spooled by a run cut short, or just computed.

A result is looked up by its *cache key*, a digest of all that it is known to depend on. It is
stored under a *result key*, which covers its values too. So if one cache key ever gives other
values, as after `--force` and an edit to an installed module, earlier runs keep what they had.
"""

import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from flows.folder import WEIGHTS
from flows.planning.jobs import Outcomes, Tables, as_json, digest
from svengine.errors import SvengineError
from warehouse.atomic import atomic_write
from warehouse.results.database import FILE_NAME
from warehouse.results.store import cached_keys, last_baselines, stored_rows

Row = dict[str, Any]


@dataclass
class Computed:
    result_key: str
    tables: Tables


class ResultCache:
    """Each finished batch goes to the spool at once, and stays until the run is stored."""

    def __init__(self, out: Path, audit: str, spool: Path, force: bool = False) -> None:
        self.out, self.spool, self.warehouse = out, spool, out / FILE_NAME
        stored = cached_keys(self.warehouse)  # also refuses a newer warehouse, before any work
        if force:
            self.clear_spool()
        # All four are by cache key.
        self.stored = {} if force else stored
        self.fresh = dict(self._read_spool())  # not yet in the warehouse
        self.claimed: set[str] = set()  # computed by this run
        self.troubles: dict[str, SvengineError] = {}
        # The last that the audit used: by estimand, study (None if shared) and column.
        self.baselines: dict[str, dict[str | None, dict[str, str]]] = defaultdict(dict)
        for row in last_baselines(self.warehouse, audit):
            columns = self.baselines[row["estimand"]].setdefault(row["study"], {})
            columns[row["column_name"]] = row["level"]

    def result_key(self, key: str) -> str | None:
        """The key in the warehouse of the result with this cache key, if it is known."""
        return self.fresh[key].result_key if key in self.fresh else self.stored.get(key)

    def claim(self, key: str, with_weights: bool = False) -> bool:
        """True if the caller should compute this result. Only the first to ask is told to."""
        found = self.result_key(key)
        complete = found and (not with_weights or self._weights(found).exists())
        if complete or key in self.claimed:
            return False
        self.claimed.add(key)
        return True

    def record(self, outcomes: Outcomes) -> None:
        computed = {}
        for key, result in outcomes.items():
            if isinstance(result, SvengineError):
                self.troubles[key] = result
                continue
            computed[key] = Computed(digest([key, as_json(result.tables).decode()]), result.tables)
            if result.weights is not None:
                # They describe single rows, so only their owner may read them.
                with atomic_write(self._weights(computed[key].result_key), private=True) as draft:
                    draft.parent.chmod(0o700)
                    result.weights.to_parquet(draft, index=False)
        if computed:
            with atomic_write(self.spool / f"{uuid.uuid4().hex}.json") as draft:
                draft.write_bytes(as_json(computed))
            self.fresh |= computed

    def rows(
        self, table: str, wanted: Iterable[str], columns: Sequence[str] = ()
    ) -> dict[str, list[Row]]:
        """By cache key, each result's rows in one of its tables. They have at least `columns`."""
        found: dict[str, list[Row]] = {key: [] for key in wanted}
        stored = {self.stored[key]: key for key in found if key not in self.fresh}
        for row in stored_rows(self.warehouse, table, stored, columns) if stored else ():
            found[stored[row["key"]]].append(row)
        for key in found.keys() & self.fresh.keys():
            given = self.fresh[key].tables[table]
            found[key] = [
                dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)
            ]
        return found

    def units(self, wanted: Iterable[str], columns: Sequence[str]) -> dict[str, Row]:
        return {key: unit for key, [unit] in self.rows("units", wanted, columns).items()}

    def clear_spool(self) -> None:
        shutil.rmtree(self.spool, ignore_errors=True)

    def _weights(self, result_key: str) -> Path:
        return self.out / WEIGHTS / f"{result_key}.parquet"

    def _read_spool(self) -> Iterator[tuple[str, Computed]]:
        for file in self.spool.glob("*.json"):
            try:
                batch = from_json(file.read_bytes())
                yield from [(key, Computed(**each)) for key, each in batch.items()]
            except (ValueError, TypeError):  # damaged, so its batch is computed again
                file.unlink()
