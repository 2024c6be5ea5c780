"""The answer in a sentence or two, which opens the report and the summary."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd

from profan.model.allocators import by_importance
from profan.model.tables import to_rows
from profan.model.units import format_bytes, percent

Row = dict[str, Any]

_PARTS = {
    "before_profile": "memory from before the capture (usually weights and optimizer state)",
    "untraced": "memory that no event covers",
    "autotune_result": "autotuning buffers",
    "autotune_workspace": "autotuning buffers",
    "xla_temp": "XLA's temporary arena",
    "xla_output": "results of XLA programs",
    "weights": "weights",
    "optimizer state": "optimizer state",
    "activation": "activations",
    "gradient": "gradients",
    "workspace": "workspaces",
    "input": "input data",
}


def verdict(tables: Mapping[str, pd.DataFrame]) -> tuple[str, ...]:
    """The most important finding that calls for attention, then what the peak is made of."""
    urgent = [row for row in to_rows(tables["findings"]) if row["severity"] != "info" and row["kind"] != "lost_events"]
    sentences = [f"{urgent[0]['title']}."] if urgent else []
    if allocators := [row for row in to_rows(tables["allocators"]) if row["peak_bytes"]]:
        concerned = [row for row in allocators if urgent and _place(row) == _place(urgent[0])]
        fullest = min(allocators, key=lambda row: (by_importance(row["allocator"])[:2], -row["peak_bytes"]))
        sentences.append(_peak((concerned or [fullest])[0], tables))
    elif len(tables["xla_buffers"]):
        sentences.append(_largest_program(to_rows(tables["xla_buffers"])))
    return tuple(sentences) or ("The input holds no figures about memory.",)


def _place(row: Row) -> tuple[str, str]:
    return row["host"], row["allocator"]


def _peak(allocator: Row, tables: Mapping[str, pd.DataFrame]) -> str:
    parts: Counter[str] = Counter()
    for row in to_rows(tables["breakdown"][["host", "allocator", "origin", "role", "total_bytes"]]):
        if _place(row) == _place(allocator):
            by_role = _PARTS.get(row["role"], "other tensors")
            is_named = row["role"] in ("weights", "optimizer state")
            parts[by_role if is_named else _PARTS.get(row["origin"], by_role)] += row["total_bytes"]
    peak = allocator["peak_bytes"]
    where = f"`{allocator['allocator']}`"
    where += f" of `{allocator['host']}`" if tables["allocators"]["host"].nunique() > 1 else ""
    shares = [f"{percent(size, parts.total())} {part}" for part, size in parts.most_common(3) if size * 20 >= peak]
    return f"{where} peaks at {format_bytes(peak)}" + (f": {', '.join(shares)}." if shares else ".")


def _largest_program(buffers: list[Row]) -> str:
    sizes: Counter[tuple[str, str]] = Counter()
    for row in buffers:
        sizes[row["host"], row["module"]] += row["size_bytes"]
    (_, module), size_bytes = sizes.most_common(1)[0]
    return f"The largest XLA program, `{module}`, holds {format_bytes(size_bytes)} at its own peak."
