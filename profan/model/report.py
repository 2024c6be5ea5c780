"""The small results that outlive a host's events, and what a report is drawn from."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from profan.model.comparison import Comparison
from profan.model.origin import Origin


@dataclass(frozen=True)
class AllocatorView:
    """An allocator's timeline, thinned to a size that a page can draw."""

    allocator: str
    time_ps: list[int]
    in_use_bytes: list[int]
    event_count: int


@dataclass(frozen=True)
class Digest:
    """One host, small enough to send from a worker and to keep for hundreds of hosts."""

    host: str
    tables: Mapping[str, pd.DataFrame]  # every table that does not have a row per event
    views: tuple[AllocatorView, ...]


@dataclass(frozen=True)
class Report:
    run: str
    verdict: tuple[str, ...]  # sentences, the answer first
    tables: Mapping[str, pd.DataFrame]  # of all hosts
    digests: tuple[Digest, ...]
    origins: Mapping[str, Origin]
    comparison: Comparison | None = None  # with a baseline
