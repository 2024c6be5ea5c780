"""The verdict and the findings, as a screenful of text."""

import textwrap

import pandas as pd

from profan.model.report import Report
from profan.model.tables import to_rows
from profan.model.text import printable
from profan.model.units import format_bytes


def summary(report: Report, width: int = 100) -> str:
    paragraphs = [textwrap.fill(printable(" ".join(report.verdict)), width)]
    for row in to_rows(report.tables["findings"]):
        lines = (f"{row['severity']}: {row['title']} [{row['kind']}]", row["evidence"], row["advice"])
        paragraphs.append("\n".join(textwrap.fill(printable(line), width, subsequent_indent="  ") for line in lines))
    return "\n\n".join(paragraphs) + "\n"


def projection(table: pd.DataFrame) -> str:
    lines = [
        f"At a batch of {row['batch_size']:,} instead of {row['recorded_batch_size']:,}, {row['allocator']} on "
        f"{row['host']} would peak at about {format_bytes(row['projected_peak_bytes'])}"
        + (f", of {format_bytes(row['capacity_bytes'])}." if row["capacity_bytes"] else ".")
        for row in to_rows(table)
        if row["projected_peak_bytes"] is not None
    ]
    unknown = "The peak at another batch size is unknown: no batch dimension is evident in the recorded shapes."
    return "".join(printable(line) + "\n" for line in lines or [unknown])
