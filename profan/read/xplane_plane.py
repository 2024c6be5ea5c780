"""Turns one plane's events into memory events, host spans and kernel labels."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from profan.model.arrays import NONE, Ints, Mask
from profan.model.tensors import INVALID, data_type_name
from profan.read import tags
from profan.read.wire import Data
from profan.read.xplane_events import EventColumns, IdMap, StatKeys, Stats, Texts
from profan.read.xplane_layout import Batch, Plane, event_batches

_COUNTERS = {
    "address": "addr",
    "requested_bytes": "requested_bytes",
    "allocation_bytes": "allocation_bytes",
    "heap_bytes": "bytes_allocated",
    "stack_bytes": "bytes_reserved",
    "lifetime_peak_bytes": "peak_bytes_in_use",
}
_ALLOCATOR_STATS = ("allocator_name", "index_on_host", "device_ordinal")
_MEMORY_STATS = (
    *_COUNTERS.values(), *_ALLOCATOR_STATS,
    "bytes_available", "fragmentation", "tf_op", "region_type", "data_type", "shape",
)  # fmt: skip
_SPAN_STATS = (
    "step_num", "step_name", "_r", "tf_function_call", "tracing_count", "batch_size", "shape", "shapes",
    "hlo_module", "module_name", "program_id",
)  # fmt: skip
_KERNEL_STATS = ("tf_op", "level 0", "annotation")

# What a name says about an event. Ops and iterators repeat their stats, so one sample of each will do.
_PLAIN, _ALLOCATION, _FREE, _SAMPLED, _WITHOUT_STATS = range(5)
_KIND_OF_NAME = {
    "MemoryAllocation": _ALLOCATION,
    "MemoryDeallocation": _FREE,
    "ExecutorState::Process": _WITHOUT_STATS,
    "EagerExecute": _WITHOUT_STATS,
}
_OP_OR_ITERATOR = re.compile(r"Iterator::|[^: ]+:\w+$")
_MAX_THREADS = 8


@dataclass
class Decoded:
    """A plane's columns, each still in the pieces that its batches gave. Times count from the line's."""

    memory: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    spans: dict[str, list[Ints]] = field(default_factory=lambda: defaultdict(list))
    span_stats: dict[str, list[tuple[Ints, Texts]]] = field(default_factory=lambda: defaultdict(list))
    span_count: int = 0
    kernel_labels: set[str] = field(default_factory=set)
    guard_check_labels: set[str] = field(default_factory=set)

    def extend(self, other: "Decoded") -> None:
        for name, parts in other.memory.items():
            self.memory[name] += parts
        for name, parts in other.spans.items():
            self.spans[name] += parts
        for name, stats in other.span_stats.items():
            self.span_stats[name] += [(rows + self.span_count, texts) for rows, texts in stats]
        self.span_count += other.span_count
        self.kernel_labels |= other.kernel_labels
        self.guard_check_labels |= other.guard_check_labels


def is_device(plane: Plane) -> bool:
    return plane.name.startswith("/device:")


def span_names(plane: Plane) -> list[str]:
    """The names that `decode_plane` numbers. The last stands for events with no metadata."""
    return [*plane.event_names.values(), ""]


def decode_plane(
    data: Data, plane: Plane, first_thread: int, first_name: int, reached: Callable[[int], None]
) -> Decoded:
    """Threads and names are numbered on from those of earlier planes."""
    decoder = _Decoder(data, plane, first_thread, first_name)
    decoded = Decoded()
    for position, part in _in_threads(decoder.decode, event_batches(data, plane)):
        decoded.extend(part)
        reached(position)
    return decoded


def _in_threads(decode: Callable[[Batch], Decoded], batches: Iterable[Batch]) -> Iterator[tuple[int, Decoded]]:
    """Results in order, with few batches in flight. NumPy releases the GIL, so threads do help."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, _MAX_THREADS)
    running: deque[tuple[int, Future[Decoded]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for batch in batches:
            running.append((int(batch.stops[-1]), pool.submit(decode, batch)))
            if len(running) > 2 * workers:
                position, future = running.popleft()
                yield position, future.result()
        for position, future in running:
            yield position, future.result()


class _Decoder:
    def __init__(self, data: Data, plane: Plane, first_thread: int, first_name: int) -> None:
        self._data, self._is_device = data, is_device(plane)
        self._first_thread, self._first_name = first_thread, first_name
        names = span_names(plane)
        self._name_of = IdMap({key: n for n, key in enumerate(plane.event_names)}, default=len(names) - 1)
        self._kinds = np.array([_kind(name) for name in names], dtype=np.uint8)
        self._checks_guards = np.array([self._is_device and "redzone" in name.lower() for name in names])
        self._memory_keys = StatKeys(_MEMORY_STATS, plane.stat_names)
        self._other_keys = StatKeys(_KERNEL_STATS if self._is_device else _SPAN_STATS, plane.stat_names)

    def decode(self, batch: Batch) -> Decoded:
        events = EventColumns(self._data, batch)
        names = self._name_of(events.metadata_id)
        kinds = self._kinds.take(names)
        threads = batch.lines + np.int32(self._first_thread)
        is_memory = (kinds == _ALLOCATION) | (kinds == _FREE)
        decoded = Decoded()
        if len(rows := np.flatnonzero(is_memory)):
            columns = _memory_columns(events.stats(is_memory, self._memory_keys))
            columns["time_ps"], columns["thread"] = events.offset_ps[rows], threads[rows]
            columns["is_allocation"] = kinds[rows] == _ALLOCATION
            decoded.memory = {name: [column] for name, column in columns.items()}
        if self._is_device:
            codes, labels = events.stats(~is_memory, self._other_keys).texts(*_KERNEL_STATS)
            checking = np.unique(codes[self._checks_guards[names[~is_memory]]])
            decoded.kernel_labels = {label for label in labels if label}
            decoded.guard_check_labels = {labels[code] or "" for code in checking.tolist() if code != NONE}
            return decoded
        rows = np.flatnonzero(~is_memory)
        starts = events.offset_ps.take(rows)
        decoded.span_count = len(rows)
        decoded.spans = {
            "thread": [threads.take(rows)],
            "name": [(names.take(rows) + self._first_name).astype(np.int32)],
            "start_ps": [starts],
            "end_ps": [starts + np.maximum(events.duration_ps.take(rows), 0)],
        }
        chosen = (kinds == _PLAIN) | ((kinds == _SAMPLED) & _is_first(names))
        stats = events.stats(chosen, self._other_keys)
        span_rows = np.flatnonzero(chosen.take(rows))
        for name in _SPAN_STATS:
            if (present := stats.has(name)).any():
                codes, values = stats.texts(name)
                decoded.span_stats[name] = [(span_rows[present], Texts(codes[present], values))]
        return decoded


def _kind(name: str) -> int:
    return _KIND_OF_NAME.get(name, _SAMPLED if _OP_OR_ITERATOR.match(name) else _PLAIN)


def _is_first(values: Ints) -> Mask:
    return ~pd.Index(values).duplicated()


def _memory_columns(stats: Stats) -> dict[str, Any]:
    columns: dict[str, Any] = {column: stats.integers(stat) for column, stat in _COUNTERS.items()}
    columns["free_bytes"] = stats.integers("bytes_available", default=NONE)
    columns["fragmentation"] = stats.reals("fragmentation")
    columns["allocator"] = _cleaned(stats.texts(*_ALLOCATOR_STATS), tags.allocator_name)
    columns["op_name"] = _cleaned(stats.texts("tf_op"), tags.name)
    columns["region_type"] = _cleaned(stats.texts("region_type"), tags.name)
    columns["data_type"] = _cleaned(stats.texts("data_type"), _data_type)
    columns["shape"] = _cleaned(stats.texts("shape"), tags.shape)
    return columns


def _cleaned(texts: Texts, clean: Callable[[str | None], str | None]) -> Texts:
    codes = np.where(texts.codes == NONE, len(texts.values), texts.codes)
    return Texts(codes, [clean(value) for value in (*texts.values, None)])


def _data_type(recorded: str | None) -> str:
    if recorded is not None and recorded.isascii() and recorded.isdecimal() and len(recorded) < 20:
        return data_type_name(int(recorded))
    return tags.name(recorded) or INVALID
