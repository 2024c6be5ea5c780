"""A diagnosis: one row of the `findings` table."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Text is plain; `backticks` mark names and settings."""

    kind: str
    severity: Severity
    title: str
    evidence: str
    advice: str
    allocator: str | None = None
    op_name: str | None = None
    layer: str | None = None
    shape: str | None = None
    source: str | None = None
    size_bytes: int | None = None
    saving_bytes: int | None = None
    bytes_per_step: int | None = None
    bytes_per_second: int | None = None
