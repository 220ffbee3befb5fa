"""A model's columns, and their weighted Gram matrices: of all the rows, or of each cell."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from svengine.arrays import Floats, Ints, blocks, gathered, regrouped, room_beside, sorted_by

_TILE = 4  # see `gram_of`
_MOST_SORTED = 12_000_000  # bytes at a time, so that their sorted copy stays small
_CACHED_COLUMN = 1_000_000  # bytes, which stay in the processor's cache while they are sorted
_COMPARED_ROWS = 200  # enough to see whether two directions mostly agree


class Table:
    """q columns over n rows, stored as (q, n). Terms of one formula share one."""

    def __init__(self, values: Floats, base: Floats) -> None:
        self.values, self.base = values, base
        # Holding the codes beside their sums keeps their id from being reused.
        self._cell_grams: dict[int, tuple[Ints, Floats]] = {}

    def on_rows(self, rows: Ints, base: Floats) -> "Table":
        """Some of the rows, or all of them in another order."""
        whole = len(rows) == len(self.base)
        return Table(gathered(self.values, rows) if whole else self.values.take(rows, axis=1), base)

    def gram(self, weights: Floats, rows: slice = slice(None)) -> Floats:
        """(B, n) -> (B, q, q); or the same over some of the rows."""
        values = self.values[:, rows]
        parts = blocks(values.shape[1], len(values) * len(weights) * values.itemsize // 8)
        return np.sum([gram_of(values[:, part], weights[:, part]) for part in parts], 0, float)

    def gram_along(self, codes: Ints, ratios: Floats) -> Floats:
        """(B, q, q), with each cell's base weights multiplied by its ratio."""
        grams = self.cell_grams(codes)
        return (ratios @ grams.reshape(len(grams), -1)).reshape(-1, *grams.shape[1:])

    def products(self, left: Floats, right: Floats) -> Floats:
        """Two (B, j, q) -> (B, n): Σⱼ (leftⱼ · a)(rightⱼ · a) for each row a."""
        width, rows = self.values.shape
        products = np.empty((len(left), rows))
        for block in blocks(rows, width):
            part, total = self.values[:, block], products[:, block]
            terms = left.reshape(-1, width) @ part
            if left.shape[1] == 1:
                np.multiply(terms, right[:, 0] @ part, out=total)
            else:
                terms *= right.reshape(-1, width) @ part
                terms.reshape(*left.shape[:2], -1).sum(axis=1, out=total)
        return products

    def cell_grams(self, codes: Ints, by_cell: "ByCell | None" = None) -> Floats:
        """(cells, q, q): each cell's part of the Gram matrix, from `by_cell` if that is at hand."""
        if id(codes) in self._cell_grams:
            return self._cell_grams[id(codes)][1]
        grams = self._summed(by_cell) if by_cell else self._changed(codes)
        held = sum(each.size for _, each in self._cell_grams.values())
        if held + grams.size > room_beside(self.values):
            self._cell_grams.clear()
        self._cell_grams[id(codes)] = codes, grams
        return grams

    def roots(self, rows: slice = slice(None)) -> Floats:
        """Of these rows' base weights; just one if they are all alike."""
        return np.sqrt(self.base[:1] if self._is_even else self.base[rows], dtype=self.values.dtype)

    @cached_property
    def _is_even(self) -> bool:
        return bool((self.base == self.base[:1]).all())

    @cached_property
    def base_gram(self) -> Floats:
        return self.gram(self.base[None])

    @cached_property
    def remoteness(self) -> Floats:
        return np.einsum("kn,kn->n", self.values, self.values)

    def _changed(self, codes: Ints) -> Floats:
        """A band's cells are a known direction's with a few split, and only those are summed."""
        count, first = int(codes.max()) + 1, slice(_COMPARED_ROWS)
        for known, known_grams in self._cell_grams.values():
            if len(known_grams) <= count and (known[first] == codes[first]).mean() > 0.5:
                kept, rows = regrouped(known, codes)
                part = self.on_rows(rows, self.base[rows])
                grams = part._summed(ByCell(part, codes[rows], count))
                grams[kept] = known_grams[kept]
                return grams
        return self._summed(ByCell(self, codes, count))

    def _summed(self, by_cell: "ByCell") -> Floats:
        grams = np.zeros((by_cell.count, len(self.values), len(self.values)))
        for _, values, spans in by_cell:
            for gram, span in zip(grams, spans, strict=True):
                if (part := values[:, span]).size:
                    gram += gram_of(part)
        return grams


class ByCell:
    """A table in blocks that are sorted into cells.

    Each gives its rows, their values times the root of their base weight, and each cell's span.
    The next block overwrites those values.
    """

    def __init__(self, table: Table, codes: Ints, count: int) -> None:
        self.table, self.codes, self.count = table, codes, count
        width, kind = len(table.values), table.values.dtype
        self._step = min(_MOST_SORTED // width + 8, _CACHED_COLUMN) // kind.itemsize
        self._room = np.empty((width, min(self._step, len(codes))), kind)
        # A table of one block is sorted once for all the passes over it.
        self._whole = [self._block(0)] if len(codes) <= self._step else []

    def __iter__(self) -> Iterator[tuple[Ints, Floats, list[slice]]]:
        return iter(self._whole or map(self._block, range(0, len(self.codes), self._step)))

    def _block(self, start: int) -> tuple[Ints, Floats, list[slice]]:
        block = slice(start, start + self._step)
        rows, spans = sorted_by(self.codes[block], self.count)
        room = self._room[:, : len(rows)]
        roots = self.table.roots(block)
        values = gathered(self.table.values[:, block], rows, roots, room)
        return rows + start, values, spans


def gram_of(values: Floats, weights: Floats | None = None) -> Floats:
    """Σ w·a·aᵀ over a block (q, m) that fits in the cache, for weights (m,) or (B, m).

    BLAS multiplies matrices in tiles of four columns, and a part of a tile costs more than a whole
    one. So few columns go pair by pair, and more are padded.
    """
    width, count = values.shape
    if width < 2 * _TILE:
        weighted = values if weights is None else values * weights[..., None, :]
        return np.vecdot(weighted[..., None, :], values)
    if weights is None:
        return values @ values.T
    weighted = np.empty((*weights.shape[:-1], -(-width // _TILE) * _TILE, count), values.dtype)
    np.multiply(values, np.sqrt(weights)[..., None, :], out=weighted[..., :width, :])
    weighted[..., width:, :] = 0.0
    return (weighted @ weighted.mT)[..., :width, :width]
