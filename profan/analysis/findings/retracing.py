"""The functions that a trace shows being traced again and again."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from profan.analysis.host import Host
from profan.analysis.periods import MIN_PERIODS
from profan.model.arrays import NONE, texts_at
from profan.model.finding import Finding
from profan.model.units import counted

_MIN_TRACES = 3
MANY_TRACES = 5  # training and evaluation, each with a smaller last batch, make four
NEW_ARGUMENTS_ADVICE = (
    "Pass tensors rather than Python numbers (`tf.constant(x)`). For changing shapes, give an `input_signature` or "
    "set `reduce_retracing=True`."
)


def retracing(host: Host) -> Iterator[Finding]:
    spans = host.trace.spans
    rows, modes = spans.stat("tf_function_call")
    count_rows, counts = spans.stat("tracing_count")
    count_at = dict(zip(count_rows.tolist(), texts_at(counts, np.arange(len(count_rows))), strict=True))
    calls: dict[str | None, list[int]] = defaultdict(list)
    traces: dict[str | None, list[int]] = defaultdict(list)
    for row, name, mode in zip(
        rows.tolist(), texts_at(spans.name, rows), texts_at(modes, np.arange(len(rows))), strict=True
    ):
        calls[name].append(row)
        if (mode or "").startswith("traced"):
            traces[name].append(row)
    for name, traced in sorted(traces.items(), key=lambda item: -len(item[1])):
        total = max(int(text) if (text := count_at.get(row) or "").isdecimal() else 0 for row in traced)
        steps = set(host.steps.at(spans.start_ps[traced]).tolist()) - {NONE}
        # A count that stays low means a new tf.function each time, or namesakes that were each traced once.
        is_recreated = total < _MIN_TRACES
        if len(traced) < _MIN_TRACES or (is_recreated and len(steps) < MIN_PERIODS):
            continue
        call_count = len(calls[name])
        since = int((spans.start_ps[calls[name]] > spans.start_ps[traced].max()).sum())
        is_many = max(total, len(traced)) >= MANY_TRACES or 2 * len(traced) > call_count
        is_ongoing = is_many and 2 * since < call_count
        evidence = (
            "Each trace was of a new `tf.function`."
            if is_recreated
            else f"TensorFlow counts {total:,} traces of it so far."
        )
        advice = "Create the `tf.function` once, outside the loop." if is_recreated else NEW_ARGUMENTS_ADVICE
        yield Finding(
            kind="retracing",
            severity="warning" if is_ongoing else "info",
            op_name=name,
            title=f"`{name}` was traced {len(traced):,} times in {counted(call_count, 'call')}",
            evidence=f"{evidence} Each builds a graph, in host memory that no allocator reports."
            + ("" if is_ongoing else f" The last {counted(since, 'call')} needed none."),
            advice=advice if is_ongoing else f"A few shapes or modes are harmless. If the count keeps rising: {advice}",
        )
