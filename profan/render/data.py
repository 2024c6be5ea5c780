"""Tables as CSV, JSON and Parquet."""

import csv
import io
import json

import pandas as pd

from profan.errors import UsageError
from profan.model.tables import to_rows
from profan.model.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_json(table: pd.DataFrame) -> str:
    lines = ",\n".join(json.dumps(row) for row in to_rows(table.replace([float("inf"), float("-inf")], None)))
    return f"[\n{lines}\n]\n" if lines else "[]\n"


def as_csv(table: pd.DataFrame) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(table.columns)
    writer.writerows(
        [guarded(value) if isinstance(value, str) else value for value in row.values()] for row in to_rows(table)
    )
    return stream.getvalue()


def guarded(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def as_parquet(table: pd.DataFrame) -> bytes:
    try:
        import pyarrow  # noqa: F401
    except ImportError:
        raise UsageError("Parquet needs pyarrow. Run `pip install pyarrow`, or choose --format csv.") from None
    return table.to_parquet(index=False)
