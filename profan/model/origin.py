"""What kind of memory an allocation is, and how it is described."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Origin:
    name: str
    meaning: str
    remedy: str
    role: str | None = None  # None where the op decides
    is_one_off: bool = False  # tuning or compilation, which a warmed-up program does not repeat


@dataclass(frozen=True, kw_only=True)
class Description:
    """The tables' description columns, but for the chunk's size, which varies by occurrence."""

    op_name: str | None = None
    requested_bytes: int | None = None
    region_type: str | None = None
    data_type: str | None = None
    shape: str | None = None
    invalid_dtype: bool = False
    missing_region: bool = False
    unknown_shape: bool = False
    origin: str
    confidence: str
    evidence: str
    graph_op: str | None = None
    op_type: str | None = None
    layer: str | None = None
    role: str = "other"
    source: str | None = None
    inferred_data_type: str | None = None
    inferred_shape: str | None = None
    op_details: str | None = None
