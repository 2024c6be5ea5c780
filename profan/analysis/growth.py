"""Finds buffers that pile up: made in step after step, and never freed.

Growth alone is no proof. A warm-up stops; a queue frees its oldest entries; a buffer that replaces one
from before the capture comes with a free of the same size. What passes all three tests is a leak.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from profan.analysis.host import Account
from profan.analysis.periods import MIN_PERIODS, Periods
from profan.model.arrays import NONE, Ints, Mask
from profan.model.origin import Description
from profan.model.units import KIB

_PIPELINE_HANDLE = re.compile(r"Iterator|Dataset|Anonymous|Optional")


@dataclass(frozen=True)
class Pile:
    buffers: Ints  # allocation numbers
    example: Description  # the largest
    is_one_op: bool
    requested_bytes: int
    bytes_per_step: int  # as requested
    chunk_bytes_per_step: float  # as the allocator counts


@dataclass(frozen=True)
class Growth:
    piles: list[Pile]  # fastest first
    unexplained_rise_bytes: int  # the level is still rising at the end, though nothing piles up
    first_end_bytes: int
    last_end_bytes: int


def is_bookkeeping(description: Description) -> bool:
    """Tiny leftovers of iterators and traces, which Python's garbage collector takes in its own time."""
    if description.data_type in ("resource", "variant"):
        return bool(_PIPELINE_HANDLE.search(description.op_type or description.op_name or ""))
    return description.origin in ("function_setup", "constant") and (description.requested_bytes or 0) < KIB


def find_growth(account: Account, periods: Periods) -> Growth:
    history = _History(account, periods)
    ops = pd.factorize(np.array([f"{each.op_name}|{each.origin}" for each in account.descriptions], dtype=object))[0]
    piles: list[Pile] = []
    unclaimed = ~history.is_ignored
    # Identical buffers first; then an op's buffers of any size; then whatever is left, as in a growing graph.
    for level, kinds in enumerate((np.arange(len(ops)), ops, np.zeros(len(ops), dtype=np.int64))):
        for members in history.groups(kinds[account.description_of], unclaimed):
            if pile := history.pile(members, is_exact=level == 0):
                piles.append(pile)
                unclaimed[members] = False
    levels = history.end_levels
    piles.sort(key=lambda pile: -pile.bytes_per_step)
    return Growth(piles, 0 if piles else _rise(levels), int(levels[0]), int(levels[-1]))


def _rise(levels: Ints) -> int:
    early, middle, late = np.array_split(levels[1:], 3)
    is_rising = early.max() < middle.max() < late.max() and early.max() < late.min()
    return int(late.max() - early.max()) if is_rising else 0


class _History:
    def __init__(self, account: Account, periods: Periods) -> None:
        self._account, self._ledger, self._periods = account, account.ledger, periods
        self._born = periods.at(self._ledger.start_ps)
        ends = self._ledger.end_ps
        self._died = np.where(ends == NONE, len(periods), periods.at(ends))
        self._is_kept = (self._died == len(periods)) & (self._born >= 0) & (self._born < len(periods))
        self.is_ignored = account.where(is_bookkeeping)

    @cached_property
    def end_levels(self) -> Ints:
        levels = self._account.steady_bytes
        if self.is_ignored.any():
            levels = levels - self._ledger.level(self.is_ignored & ~self._account.is_one_off)
        events = np.searchsorted(self._ledger.events.time_ps, self._periods.ends_ps, side="right") - 1
        return np.where(events == NONE, self._ledger.initial_bytes, levels[events])

    @cached_property
    def _older_frees(self) -> tuple[Ints, Ints]:
        """The size and period of each free whose allocation was not seen."""
        events, is_unmatched = self._ledger.events, self._ledger.is_unmatched_free
        return events.requested_bytes[is_unmatched], self._periods.at(events.time_ps[is_unmatched])

    def groups(self, kinds: Ints, allowed: Mask) -> Iterator[Ints]:
        """The allocations of each kind that has enough survivors to be worth a look."""
        survivors = np.bincount(kinds[self._is_kept & allowed], minlength=int(kinds.max(initial=0)) + 1)
        rows = np.flatnonzero((survivors >= MIN_PERIODS - 1)[kinds] & allowed)
        rows = rows[np.argsort(kinds[rows], kind="stable")]
        yield from np.split(rows, np.flatnonzero(np.diff(kinds[rows])) + 1) if len(rows) else ()

    def pile(self, members: Ints, *, is_exact: bool) -> Pile | None:
        count, ledger = len(self._periods), self._ledger
        freed = members[self._died[members] < count]
        longest_life = int((self._died[freed] - self._born[freed]).max(initial=0))
        # Where such buffers do get freed, only those far older than any that was count as kept for good.
        judged = count - (longest_life if longest_life < 2 else 2 * longest_life)
        kept = members[self._is_kept[members]]
        mature = kept[self._born[kept] < judged]
        births = np.unique(self._born[mature])
        if len(births) < max(min(MIN_PERIODS, judged), MIN_PERIODS - 1):
            return None
        # The last step may have been cut short, by the end of the capture or of the program.
        has_stopped = judged - 1 - births[-1] >= np.diff(births).max() + count // 8
        if has_stopped or self._replaces_older(kept, len(births)):
            return None
        after_first = mature[self._born[mature] > births[0]]
        requested, chunks = int(ledger.requested_bytes[after_first].sum()), int(ledger.size_bytes[after_first].sum())
        # Where frees may be missing or sizes vary, the allocator's own counter has to agree.
        if (len(ledger.jumps_bytes) or not is_exact) and 2 * (
            self.end_levels[-1] - self.end_levels[births[0]]
        ) < chunks:
            return None
        steps = int(births[-1] - births[0])
        descriptions = [self._account.descriptions[n] for n in np.unique(self._account.description_of[mature]).tolist()]
        return Pile(
            buffers=kept,
            example=max(descriptions, key=lambda each: each.requested_bytes or 0),
            is_one_op=len({each.op_name for each in descriptions}) == 1,
            requested_bytes=int(ledger.requested_bytes[kept].sum()),
            bytes_per_step=max(round(requested / steps), 1),
            chunk_bytes_per_step=chunks / steps,
        )

    def _replaces_older(self, kept: Ints, birth_count: int) -> bool:
        sizes, periods = self._older_frees
        replacing = np.unique(periods[np.isin(sizes, self._ledger.requested_bytes[kept])])
        return 2 * len(replacing) > birth_count
