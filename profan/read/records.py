"""Finds where each record of a long repeated field starts, without a Python step per record.

Each record's length gives the start of the next, which looks sequential. But a walk begun at a wrong
byte soon falls into step with the true one. So the bytes are split into lanes, a short run-up guesses
each lane's first record, and all lanes are walked at once. A guess is accepted only if the lane before
it, itself accepted, ends exactly there, so the result is exact whatever the bytes are.
"""

import numpy as np

from profan.model.arrays import Ints, Mask
from profan.read.wire import Data, Window

_LANE_BYTES = 2048
_RUN_UP_BYTES = 384
_WINDOW_BYTES = 8 << 20
_REPAIR_ROUNDS = 6
_FIRST_INNER_TAG = 0x08  # events, stats and map entries all open with a number in field 1

WORTHWHILE_BYTES = 32 * _LANE_BYTES


def record_run(data: Data, start: int, stop: int, record_tag: int) -> tuple[Ints, Ints]:
    """Payload starts and ends of the records that follow each other from `start`.

    The run may end before the records do: at the window's end, at a record of 2 MiB or more, or where
    the lanes could not be joined. The caller carries on from there.
    """
    window = Window(data, start, min(stop, start + _WINDOW_BYTES))
    limits = np.append(np.arange(_LANE_BYTES, window.size, _LANE_BYTES), window.size)
    entries = np.append(0, _run_up(window, limits[:-1], record_tag))
    is_start = np.zeros(window.size, dtype=bool)
    exits = _walk(window, entries, limits, record_tag, is_start, True)
    for round_number in range(_REPAIR_ROUNDS + 1):
        wrong = np.flatnonzero((exits[:-1] != entries[1:]) & (exits[:-1] >= limits[:-1])) + 1
        if not len(wrong) or round_number == _REPAIR_ROUNDS:
            break
        _walk(window, entries[wrong], limits[wrong], record_tag, is_start, False)
        entries[wrong] = exits[wrong - 1]
        exits[wrong] = _walk(window, entries[wrong], limits[wrong], record_tag, is_start, True)
    last_trusted = int(np.argmin(np.append(exits[:-1] == entries[1:], False)))
    heads = np.flatnonzero(is_start[: limits[last_trusted]])
    lengths, payloads = window.varints(heads + 1)
    payloads += start
    return payloads, payloads + lengths


def _step(window: Window, positions: Ints, record_tag: int) -> tuple[Ints, Ints]:
    """Where the record at each position ends (or the position itself), and the payload's first byte."""
    words = window.words[positions].view(np.int64)
    is_record = words & 0xFF == record_tag
    sizes = (words >> 8 & 0x7F) + 2
    inner = words >> 16
    long = np.flatnonzero(words & 0x8000)
    if len(long):
        rest = inner[long]
        has_third = rest >> 7 & 1
        sizes[long] += ((rest & 0x7F) << 7) + 1 + has_third * (((rest >> 8 & 0x7F) << 14) + 1)
        is_record[long] &= rest & 0x8080 != 0x8080
        inner[long] = rest >> 8 * (1 + has_third)
    ends = positions + sizes
    return np.where(is_record & (ends <= window.size), ends, positions), inner & 0xFF


def _run_up(window: Window, marks: Ints, record_tag: int) -> Ints:
    """A guess at the first record boundary on or after each mark."""
    guesses = marks - _RUN_UP_BYTES
    lanes = np.arange(len(marks))
    ahead = np.arange(16)
    while len(lanes):
        positions = guesses[lanes]
        ends, inner = _step(window, positions, record_tag)
        lost = np.flatnonzero((ends == positions) | (inner != _FIRST_INNER_TAG))
        if len(lost):
            is_tag = window.bytes[positions[lost, None] + 1 + ahead] == record_tag
            is_tag[:, -1] = True
            ends[lost] = np.minimum(positions[lost] + 1 + is_tag.argmax(axis=1), marks[lanes[lost]])
        guesses[lanes] = ends
        lanes = lanes[ends < marks[lanes]]
    return guesses


def _walk(window: Window, entries: Ints, limits: Ints, record_tag: int, is_start: Mask, mark: bool) -> Ints:
    """Mark each lane's records. A lane stops at its limit, or short of it at anything but a record."""
    exits = entries.copy()
    lanes = np.flatnonzero(entries < limits)
    while len(lanes):
        positions = exits[lanes]
        ends, _ = _step(window, positions, record_tag)
        moved = ends > positions
        is_start[positions[moved]] = mark
        exits[lanes] = ends
        lanes = lanes[moved & (ends < limits[lanes])]
    return exits
