"""A column as it is read, block by block. Numbers take a third of the room of their text."""

import numpy as np
import pyarrow as pa

from warehouse.sources.readers.text.cells import Notation
from warehouse.sources.readers.text.values import joined, numbers_in, plain_numbers


class NeedsText(Exception):
    """A column is not all plain numbers, so its type depends on text that was let go."""


class Pieces:
    """Holds a block as numbers where `may_convert` and it is plainly that, and else as text."""

    def __init__(self, notation: Notation, may_convert: bool) -> None:
        self._notation, self._may_convert = notation, may_convert
        self._pieces: list[pa.Array] = []

    def append(self, text: pa.Array) -> None:
        numbers = plain_numbers(text, self._notation) if self._may_convert else None
        has_numbers = numbers is not None and numbers.null_count < len(numbers)
        self._pieces.append(numbers if has_numbers else text)

    def floats(self) -> np.ndarray | None:
        """The cells that are numbers, and NaN for the rest. None for a column of words."""
        if self._is_text:
            return numbers_in(pa.chunked_array(self._pieces, pa.string()), self._notation)
        floats = [
            numbers_in(each, self._notation)
            if each.type == pa.string()
            else each.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            for each in self._pieces
        ]
        values = np.concatenate(
            [
                np.full(len(piece), np.nan) if each is None else each
                for each, piece in zip(floats, self._pieces, strict=True)
            ]
        )
        values[np.isinf(values)] = np.nan
        return values

    def column(self, keep: np.ndarray) -> pa.ChunkedArray:
        """These rows: as numbers, or as text that has yet to be given its type."""
        masks = np.split(keep, np.cumsum([len(each) for each in self._pieces]))
        pieces = [p if m.all() else p.filter(m) for p, m in zip(self._pieces, masks, strict=False)]
        if self._is_text:
            return pa.chunked_array(pieces, pa.string())
        numbers = [plain_numbers(p, self._notation) if p.type == pa.string() else p for p in pieces]
        if any(each is None for each in numbers):
            raise NeedsText
        return joined(numbers, self._notation)

    @property
    def _is_text(self) -> bool:
        return all(each.type == pa.string() for each in self._pieces)
