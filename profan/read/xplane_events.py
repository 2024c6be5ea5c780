"""Decodes a batch of xplane events into columns.

Writers emit fields in the order of their numbers, with short stats. That spelling has a fast path, and
whatever departs from it goes through the general walk in `wire`, for just the events concerned.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from profan.model.arrays import Ints, Mask
from profan.read.wire import LENGTH, MAX_FIELDS, VARINT, Data, Window, WireError, fields, tag
from profan.read.xplane_layout import Batch
from profan.read.xplane_stats import StatKeys, Stats, stat_ids

_ID, _OFFSET, _DURATION, _STAT = tag(1, VARINT), tag(2, VARINT), tag(3, VARINT), tag(4, LENGTH)


class _Found(NamedTuple):
    """At most one stat from each of several events."""

    rows: Ints
    starts: Ints
    stops: Ints
    heads: Ints  # the first six bytes of each


class EventColumns:
    def __init__(self, data: Data, batch: Batch) -> None:
        origin = int(batch.starts[0])
        self._window = window = Window(data, origin, int(batch.stops[-1]))
        positions, stops = batch.starts - origin, batch.stops - origin
        self._columns: dict[int, Ints] = {}
        for key in (_ID, _OFFSET, _DURATION):
            is_present = (window.bytes.take(positions) == key) & (positions < stops)
            if is_present.all():
                self._columns[key], positions = window.varints(positions + 1)
            else:
                rows = np.flatnonzero(is_present)
                self._columns[key] = np.zeros(len(stops), dtype=np.int64)
                self._columns[key][rows], positions[rows] = window.varints(positions.take(rows) + 1)
        self._stats = list(self._walk(np.arange(len(stops)), positions, stops))
        self.metadata_id, self.offset_ps, self.duration_ps = self._columns.values()

    def _walk(self, rows: Ints, positions: Ints, stops: Ints) -> Iterator[_Found]:
        window = self._window
        for _ in range(MAX_FIELDS + 1):
            if not (unfinished := positions < stops).all():
                if (positions > stops).any():
                    raise WireError("a field runs past the end of its event")
                kept = np.flatnonzero(unfinished)
                rows, positions, stops = rows.take(kept), positions.take(kept), stops.take(kept)
            if not len(rows):
                return
            words = window.words[positions].view(np.int64)
            if (is_other := words & 0x80FF != _STAT).any():
                yield from self._walk_any(rows[is_other], positions[is_other], stops[is_other])
                rows, positions, stops, words = (column[~is_other] for column in (rows, positions, stops, words))
            starts = positions + 2
            positions = starts + (words >> 8 & 0x7F)
            yield _Found(rows, starts, positions, words >> 16)
        raise WireError(f"an event has more than {MAX_FIELDS:,} fields")

    def _walk_any(self, rows: Ints, positions: Ints, stops: Ints) -> Iterator[_Found]:
        for found in fields(self._window, positions, stops):
            for key, column in self._columns.items():
                is_key = found.tags == key
                column[rows[found.rows[is_key]]] = found.values[is_key]
            if (is_stat := found.tags == _STAT).any():
                ends = found.ends[is_stat]
                starts = ends - found.values[is_stat]
                yield _Found(rows[found.rows[is_stat]], starts, ends, self._window.words[starts].view(np.int64))

    def stats(self, chosen: Mask, keys: StatKeys) -> Stats:
        """The wanted stats of the chosen events, a row per chosen event."""
        count = int(np.count_nonzero(chosen))
        # A last slot collects the stats that nobody wants.
        extents, heads = np.zeros((2, len(keys.slots) + 1, count), dtype=np.int64)
        place = np.cumsum(chosen) - 1
        for found in self._stats if count else ():
            if not (is_chosen := chosen.take(found.rows)).all():
                kept = np.flatnonzero(is_chosen)
                found = _Found(*(column.take(kept) for column in found))
            if len(found.rows):
                slots = keys.slot_of(stat_ids(self._window, found.starts, found.stops, found.heads))
                cells = slots * count + place.take(found.rows)
                extents.reshape(-1)[cells] = found.stops << 32 | found.starts
                heads.reshape(-1)[cells] = found.heads
        return Stats(self._window, keys, extents, heads)
