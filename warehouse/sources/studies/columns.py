"""One column of a study in memory: its levels, its digests and its form in a data frame.

A column is an Arrow array of one of four types: int64, float64, timestamp, or text that is coded
against a dictionary of its levels, in order.
"""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from svengine.data.arms import control_first
from warehouse.sources.levels import MOST_SPELLINGS, LevelOrder, are_numerals, folded, respellings

_EXACT_IN_FLOAT = 2**53


def packed(chunks: pa.ChunkedArray, stored: LevelOrder | None) -> pa.Array:
    """Join a column's batches, in which text is already coded. Levels sort unless `stored`."""
    array = chunks.combine_chunks()
    if pa.types.is_decimal(array.type):
        array = _from_decimals(array)
    if not is_text(array):
        return array
    levels, is_scale = stored or ([], False)
    if stored and not levels and are_numerals(numerals := array.dictionary.to_pylist()):
        levels = sorted(sorted(numerals), key=float)
    place = pc.index_in(array.dictionary, pa.array(levels, array.dictionary.type))
    keys = pa.table({"place": place, "level": array.dictionary})
    order = pc.sort_indices(keys, [("place", "ascending"), ("level", "ascending")])
    codes = pc.sort_indices(order).cast(pa.int32()).take(array.indices)
    return pa.DictionaryArray.from_arrays(codes, array.dictionary.take(order), ordered=is_scale)


def _from_decimals(array: pa.Array) -> pa.Array:
    """Whole ones may be identifiers, which floats would merge. The longest become text."""
    with suppress(pa.ArrowInvalid):
        return array.cast(pa.int64())
    with suppress(pa.ArrowInvalid):
        return pc.dictionary_encode(array.cast(pa.decimal128(38, 0)).cast(pa.string()))
    return array.cast(pa.string()).cast(pa.float64())  # a direct cast may miss the nearest float


def respelled(
    array: pa.DictionaryArray, counts: pa.Array | None, was_merged: bool, parts: pa.Array | None
) -> tuple[pa.Array, dict[str, str]]:
    """Text with one spelling of each level, and the changes that made it so.

    Each of the `parts`, if the study is split, has an equal say: a large new one renames no level.
    """
    if len(array.dictionary) > MOST_SPELLINGS:
        return array, {}
    levels = levels_of(array)
    if not was_merged and len({*map(folded, levels)}) == len(levels):
        return array, {}
    if parts is not None:
        part = codes_of(parts, levels_of(parts)) + 1
        votes = np.ones(len(part)) if counts is None else counts.to_numpy()
        counts = pa.array(votes / np.bincount(part, votes)[part])
    rows = rows_by_level(array, counts)
    changes = respellings(dict(zip(levels, rows.tolist(), strict=True)))
    if not (changes or was_merged):
        return array, {}
    kept = pa.array(control_first(sorted(set(levels) - changes.keys(), key=folded)), pa.string())
    codes = pc.index_in(pa.array([changes.get(each, each) for each in levels], pa.string()), kept)
    return pa.DictionaryArray.from_arrays(codes.take(array.indices), kept), changes


def rows_by_level(array: pa.DictionaryArray, counts: pa.Array | None) -> np.ndarray:
    """`counts` are how many rows each element stands for, if not one."""
    weights = None if counts is None else counts.to_numpy()
    return np.bincount(_indices(array) + 1, weights, len(array.dictionary) + 1)[1:]


def is_text(array: pa.Array) -> bool:
    return pa.types.is_dictionary(array.type)


def levels_of(array: pa.Array) -> list[Any]:
    """The distinct values, in order. A whole number is an int, so 3 and 3.0 name the same level."""
    if is_text(array):
        return array.dictionary.to_pylist()
    values = pc.unique(array).drop_null().to_pylist()
    return sorted({_plain(value) for value in values if value == value})


def codes_of(array: pa.Array, levels: Sequence[Any]) -> np.ndarray:
    """Each row's position among `levels`, or -1."""
    encoded = array if is_text(array) else pc.dictionary_encode(array)
    position = {level: index for index, level in enumerate(levels)}
    codes = [position.get(value, -1) for value in encoded.dictionary.to_pylist()]
    return np.array([*codes, -1], np.int32)[_indices(encoded)]


def for_pandas(array: pa.Array, levels: Sequence[Any] | None = None) -> Any:
    """Numbers and dates as a numpy array, and text or given `levels` as a Categorical.

    Any levels that those lack follow them, so that no value is lost as missing.
    """
    if is_text(array):
        indices = _indices(array)
        codes, present = pd.factorize(indices[indices >= 0], sort=True)
        compact = np.full(len(indices), -1, np.int32)
        compact[indices >= 0] = codes
        own = array.dictionary.take(present).to_pylist()
        values = pd.Categorical.from_codes(compact, own, array.type.ordered, validate=False)
        if levels and isinstance(levels[0], str):
            return values.set_categories(list(dict.fromkeys([*levels, *own])))
        return values
    if levels and isinstance(levels[0], int | float) and not pa.types.is_timestamp(array.type):
        covering = list(dict.fromkeys([*levels, *levels_of(array)]))
        return pd.Categorical.from_codes(codes_of(array, covering), covering)
    if array.null_count and _has_long_integers(array):
        return pd.Int64Dtype().__from_arrow__(array)  # as floats, identifiers would merge
    return array.to_numpy(zero_copy_only=False)


def digests_of(array: pa.Array, groups: Sequence[np.ndarray | slice]) -> list[bytes]:
    """A digest of the values in each group of rows, which no other row can affect."""
    if is_text(array):
        return _text_digests(array, groups)
    if pa.types.is_timestamp(array.type) or _has_long_integers(array):
        values = array.cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()
        kind = str(array.type).encode()
    else:
        # As floats, so that one site's first decimal does not change the others' integers.
        values = array.to_numpy(zero_copy_only=False) + 0.0  # also turns -0.0 into 0.0
        values[np.isnan(values)] = np.nan  # NaN has many bit patterns
        kind = b"number"
    return [kind + sha256(values[rows].data).digest() for rows in groups]


def _text_digests(array: pa.DictionaryArray, groups: Sequence[np.ndarray | slice]) -> list[bytes]:
    words = b"".join(sha256(word.encode()).digest()[:8] for word in levels_of(array))
    hashes, indices = np.frombuffer(words + bytes(8), np.uint64), _indices(array)
    kind = b"scale" if array.type.ordered else b"text"
    digests = []
    for rows in groups:
        digest = sha256(hashes[indices[rows]].data)
        digest.update(hashes[np.sort(pd.unique(indices[rows]))].data)  # the order of their levels
        digests.append(kind + digest.digest())
    return digests


def _indices(array: pa.DictionaryArray) -> np.ndarray:
    return array.indices.fill_null(-1).to_numpy()


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _has_long_integers(array: pa.Array) -> bool:
    if not pa.types.is_integer(array.type):
        return False
    return any(abs(end or 0) > _EXACT_IN_FLOAT for end in pc.min_max(array).as_py().values())
