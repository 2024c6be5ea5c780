"""The verdict and the findings, as a screenful of text."""

import textwrap

from profan.model.report import Report
from profan.model.tables import to_rows
from profan.model.text import printable


def summary(report: Report, width: int = 100) -> str:
    paragraphs = [textwrap.fill(printable(" ".join(report.verdict)), width)]
    for row in to_rows(report.tables["findings"]):
        lines = (f"{row['severity']}: {row['title']} [{row['kind']}]", row["evidence"], row["advice"])
        paragraphs.append("\n".join(textwrap.fill(printable(line), width, subsequent_indent="  ") for line in lines))
    return "\n\n".join(paragraphs) + "\n"
