"""Splits a capture into the repetitions of its loop, with step markers or without."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from profan.analysis.host import Account
from profan.analysis.steps import Steps
from profan.model.arrays import Ints

MIN_PERIODS = 4  # one to warm up, and three to show a trend
_UNEVENNESS = 0.25  # the spread of the intervals, as a share of their mean


@dataclass(frozen=True)
class Periods:
    """Each lasts until the next begins, so that what happens between steps belongs to one."""

    start_ps: Ints
    end_ps: int
    are_guessed: bool  # from the rhythm of the allocations

    def __len__(self) -> int:
        return len(self.start_ps)

    def at(self, times_ps: Ints) -> Ints:
        """-1 before the first, and `len(self)` after the last."""
        return np.where(times_ps > self.end_ps, len(self), np.searchsorted(self.start_ps, times_ps, side="right") - 1)

    @property
    def ends_ps(self) -> Ints:
        return np.append(self.start_ps[1:] - 1, self.end_ps)


def find_periods(steps: Steps, account: Account) -> Periods:
    last_event_ps = int(account.ledger.events.time_ps[-1])
    if steps.are_marked:
        return Periods(steps.start_ps, int(steps.end_ps[-1]), are_guessed=False)
    if len(steps):
        # A loop may call several functions. The one that takes the most time is called once a step.
        durations: Counter[str] = Counter()
        for label, duration in zip(steps.labels, (steps.end_ps - steps.start_ps).tolist(), strict=True):
            durations[label] += duration
        calls = Counter(steps.labels)
        rarest = min(calls.values())
        main = max(durations, key=lambda label: (calls[label] >= MIN_PERIODS, durations[label]))
        if rarest > 1 and calls[main] > rarest and all(count % rarest == 0 for count in calls.values()):
            main = next(label for label in calls if calls[label] == rarest)
        starts = steps.start_ps[np.array(steps.labels, dtype=object) == main]
        return Periods(starts, max(int(steps.end_ps[-1]), last_event_ps), are_guessed=False)
    return Periods(_rhythm(account), last_event_ps, are_guessed=True)


def _rhythm(account: Account) -> Ints:
    """In a loop of N rounds, most kinds of allocation that recur at even intervals occur N times."""
    kinds = account.description_of
    counts = np.bincount(kinds)
    order = np.argsort(kinds, kind="stable")
    is_repeat = np.diff(kinds[order]) == 0
    owners, gaps = kinds[order][1:][is_repeat], np.diff(order)[is_repeat].astype(float)
    total, squares = (np.bincount(owners, weights, len(counts)) for weights in (gaps, gaps**2))
    is_even = (counts >= MIN_PERIODS) & (squares * (counts - 1) <= total**2 * (1 + _UNEVENNESS**2))
    if not is_even.any():
        return np.empty(0, dtype=np.int64)
    _, rounds = max((frequency, count) for count, frequency in Counter(counts[is_even].tolist()).items())
    return account.ledger.start_ps[kinds == np.flatnonzero(is_even & (counts == rounds))[0]]
