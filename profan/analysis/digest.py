"""Boils a host down to its small results, and all hosts down to a report."""

from collections.abc import Callable, Sequence

import pandas as pd

from profan.analysis import findings, tables
from profan.analysis.host import Host
from profan.analysis.origins import ORIGINS
from profan.analysis.process import process
from profan.analysis.verdict import verdict
from profan.analysis.views import allocator_view
from profan.model.comparison import Comparison
from profan.model.report import Digest, Report
from profan.model.tables import concat

_TABLES: dict[str, Callable[[Host], pd.DataFrame]] = {
    "allocators": tables.allocators,
    "breakdown": tables.breakdown,
    "steps": tables.steps,
    "findings": findings.find,
    "process": process,
    "xla_buffers": tables.xla_buffers,
}


def digest(host: Host) -> Digest:
    return Digest(
        host=host.name,
        tables={name: make(host) for name, make in _TABLES.items()},
        views=tuple(allocator_view(account) for account in host.accounts.values()),
    )


def table_of(digests: Sequence[Digest], name: str, allocator: str | None = None) -> pd.DataFrame:
    parts = [each.tables[name] for each in digests]
    return of_allocator(findings.merged(parts) if name == "findings" else concat(parts), allocator)


def of_allocator(table: pd.DataFrame, allocator: str | None) -> pd.DataFrame:
    """Rows that concern no allocator in particular are always kept."""
    if allocator is None or "allocator" not in table:
        return table
    return table[(table["allocator"] == allocator) | table["allocator"].isna()].reset_index(drop=True)


def report(run: str, digests: Sequence[Digest], allocator: str | None, comparison: Comparison | None) -> Report:
    found = {name: table_of(digests, name, allocator) for name in _TABLES}
    return Report(run, verdict(found), found, tuple(digests), ORIGINS, comparison)
