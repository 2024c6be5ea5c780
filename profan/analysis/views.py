"""Reduces a host's events to what the report draws."""

import numpy as np

from profan.analysis.host import Account
from profan.model.arrays import Ints
from profan.model.report import AllocatorView

_MAX_POINTS = 4000


def allocator_view(account: Account) -> AllocatorView:
    ledger = account.ledger
    kept = np.union1d(thinned(ledger.in_use_bytes, _MAX_POINTS), [ledger.peak, account.steady_peak])
    return AllocatorView(
        allocator=account.allocator,
        time_ps=ledger.events.time_ps[kept].tolist(),
        in_use_bytes=ledger.in_use_bytes[kept].tolist(),
        event_count=len(ledger.in_use_bytes),
    )


def thinned(levels: Ints, max_points: int) -> Ints:
    """The highest and lowest event of each stretch, so that no spike is lost."""
    if len(levels) <= max_points:
        return np.arange(len(levels))
    width = -(-2 * len(levels) // max_points)
    stretches = np.pad(levels, (0, -len(levels) % width), mode="edge").reshape(-1, width)
    offsets = np.arange(len(stretches)) * width
    extremes = [offsets + stretches.argmax(axis=1), offsets + stretches.argmin(axis=1), [0, len(levels) - 1]]
    return np.unique(np.concatenate(extremes))
