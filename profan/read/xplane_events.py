"""Decodes a batch of xplane events into columns. Stats are decoded only for the events asked for."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from profan.model.arrays import NONE, Floats, Ints, Mask, categorical
from profan.read.wire import FIXED64, LENGTH, VARINT, Data, Fields, Window, fields, tag
from profan.read.xplane_layout import Batch, text

_ID, _OFFSET, _DURATION, _STAT = tag(1, VARINT), tag(2, VARINT), tag(3, VARINT), tag(4, LENGTH)
_DOUBLE, _UNSIGNED, _SIGNED = tag(2, FIXED64), tag(3, VARINT), tag(4, VARINT)
_STRING, _BYTES, _REFERENCE = tag(5, LENGTH), tag(6, LENGTH), tag(7, VARINT)

_IS_VALUE = np.zeros(256, dtype=bool)
_IS_VALUE[[_DOUBLE, _UNSIGNED, _SIGNED, _STRING, _BYTES, _REFERENCE]] = True
_MAX_DIRECT_ID = 1 << 22


class Texts(NamedTuple):
    """A text column before it is joined with those of other batches."""

    codes: Ints
    values: Sequence[str | None]


def joined(parts: Sequence[Texts]) -> pd.Categorical:
    values: list[str | None] = []
    codes = [np.empty(0, dtype=np.int32)]
    for part in parts:
        codes.append(np.where(part.codes == NONE, NONE, part.codes + len(values)).astype(np.int32))
        values += part.values
    return categorical(np.concatenate(codes), values)


class IdMap:
    """Maps a column of metadata ids, which are usually small but may be hashes, to small numbers."""

    def __init__(self, numbers: Mapping[int, int], default: int) -> None:
        ids = np.array(sorted(numbers), dtype=np.int64)
        self._values = np.array([*(numbers[key] for key in ids.tolist()), default], dtype=np.int64)
        self._ids = ids if len(ids) and not 0 <= ids[0] <= ids[-1] < _MAX_DIRECT_ID else None
        if self._ids is None:
            # One spare slot at each end catches every id outside the table.
            table = np.full(int(ids.max(initial=0)) + 3, default, dtype=np.int64)
            table[ids + 1] = self._values[:-1]
            self._values = table

    def __call__(self, ids: Ints) -> Ints:
        if self._ids is None:
            return self._values.take(ids + 1, mode="clip")
        slots = np.searchsorted(self._ids, ids)
        return self._values[np.where(self._ids.take(slots, mode="clip") == ids, slots, -1)]


class StatKeys:
    """The stats that a reader wants, and a plane's ids for them."""

    def __init__(self, wanted: Sequence[str], stat_names: Mapping[int, str]) -> None:
        self.slots = {name: slot for slot, name in enumerate(wanted)}
        self.stat_names = stat_names
        ids = {key: self.slots[name] for key, name in stat_names.items() if name in self.slots}
        self.slot_of = IdMap(ids, default=len(wanted))


class EventColumns:
    def __init__(self, data: Data, batch: Batch) -> None:
        origin = int(batch.starts[0])
        self._window = Window(data, origin, int(batch.stops[-1]))
        self.metadata_id, self.offset_ps, self.duration_ps = np.zeros((3, len(batch.starts)), dtype=np.int64)
        self._stats: list[Fields] = []
        columns = {_ID: self.metadata_id, _OFFSET: self.offset_ps, _DURATION: self.duration_ps}
        for found in fields(self._window, batch.starts - origin, batch.stops - origin):
            for key in (_STAT, *columns):
                chosen = _where(found, found.tags == key)
                if chosen and key == _STAT:
                    self._stats.append(chosen)
                elif chosen:
                    columns[key][chosen.rows] = chosen.values
                if chosen is found:
                    break

    def stats(self, chosen: Mask, keys: StatKeys) -> "Stats":
        """The wanted stats of the chosen events, a row per chosen event."""
        count = int(np.count_nonzero(chosen))
        place = np.cumsum(chosen) - 1
        # A last slot collects the stats that nobody wants.
        kinds = np.zeros((len(keys.slots) + 1, count), dtype=np.uint8)
        values = np.zeros(kinds.shape, dtype=np.int64)
        for every in self._stats if count else ():
            if found := _where(every, chosen.take(every.rows)):
                ids, found_kinds, found_values = self._decode(found.ends - found.values, found.ends)
                cells = keys.slot_of(ids) * count + place.take(found.rows)
                kinds.reshape(-1)[cells] = found_kinds
                values.reshape(-1)[cells] = found_values
        return Stats(self._window, keys, kinds, values)

    def _decode(self, starts: Ints, stops: Ints) -> tuple[Ints, Ints, Ints]:
        ids, values = np.zeros((2, len(starts)), dtype=np.int64)
        kinds = np.zeros(len(starts), dtype=np.uint8)
        for found in fields(self._window, starts, stops):
            if named := _where(found, found.tags == _ID):
                ids[_rows(named, ids)] = named.values
            if named is not found and (valued := _where(found, _IS_VALUE.take(found.tags, mode="clip"))):
                rows = _rows(valued, ids)
                kinds[rows] = tags = valued.tags.astype(np.uint8)
                is_payload = tags & 7 == LENGTH
                # A payload is kept as its end and its length, packed in one number.
                packed = valued.values | valued.ends * is_payload << 32 if is_payload.any() else valued.values
                values[rows] = packed
        return ids, kinds, values


def _where(found: Fields, mask: Mask) -> Fields | None:
    if mask.all():
        return found
    rows = np.flatnonzero(mask)
    return Fields(*(column.take(rows) for column in found)) if len(rows) else None


def _rows(found: Fields, target: Ints) -> Ints | slice:
    return slice(None) if len(found.rows) == len(target) else found.rows


class Stats:
    """Writers pass stats as text and guess their type, so each is converted to the type asked for."""

    def __init__(self, window: Window, keys: StatKeys, kinds: Ints, values: Ints) -> None:
        self._window, self._keys, self._kinds, self._values = window, keys, kinds, values

    def has(self, name: str) -> Mask:
        return np.not_equal(self._kinds[self._keys.slots[name]], 0)

    def integers(self, name: str, default: int = 0) -> Ints:
        kinds, values = self._column(name)
        is_integer = (kinds == _SIGNED) | (kinds == _UNSIGNED)
        if is_integer.all():
            return values.copy()
        reals = values.view(np.float64)
        is_real = (kinds == _DOUBLE) & (np.abs(reals) < 2.0**62)
        return np.where(is_integer, values, np.where(is_real, reals, default).astype(np.int64))

    def reals(self, name: str) -> Floats:
        kinds, values = self._column(name)
        is_integer = (kinds == _SIGNED) | (kinds == _UNSIGNED)
        return np.where(kinds == _DOUBLE, values.view(np.float64), np.where(is_integer, values, np.nan))

    def texts(self, *names: str) -> Texts:
        """Each event's value for the first of the names that it has."""
        kinds, values = self._column(names[0])
        for name in names[1:]:
            other_kinds, other_values = self._column(name)
            kinds, values = np.where(kinds, kinds, other_kinds), np.where(kinds, values, other_values)
        codes = np.full(len(kinds), NONE, dtype=np.int32)
        numbers: dict[str | None, int] = {}
        for kind in (np.flatnonzero(np.bincount(kinds)[1:]) + 1).tolist():
            rows = np.flatnonzero(kinds == kind)
            found, raw = pd.factorize(values[rows])
            recoded = [numbers.setdefault(self._text(kind, value), len(numbers)) for value in raw.tolist()]
            codes[rows] = np.array(recoded, dtype=np.int32)[found]
        return Texts(codes, list(numbers))

    def _column(self, name: str) -> tuple[Ints, Ints]:
        slot = self._keys.slots[name]
        return self._kinds[slot], self._values[slot]

    def _text(self, kind: int, value: int) -> str | None:
        if kind == _REFERENCE:
            return self._keys.stat_names.get(value)
        if kind in (_STRING, _BYTES):
            end = value >> 32
            return text(self._window.bytes[end - (value & 0xFFFFFFFF) : end].tobytes())
        if kind == _DOUBLE:
            return repr(float(np.int64(value).view(np.float64)))
        return str(value % (1 << 64) if kind == _UNSIGNED else value)
