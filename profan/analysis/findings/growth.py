"""Is it leaking? A verdict per allocator, and the functions that are traced again and again."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from profan.analysis.findings.process import with_process_growth
from profan.analysis.growth import Growth, Pile, find_growth
from profan.analysis.host import Account, Host
from profan.analysis.periods import MIN_PERIODS, Periods, find_periods
from profan.model.arrays import NONE, texts_at
from profan.model.finding import Finding, Severity
from profan.model.units import KIB, counted, exact_bytes, format_bytes

_SHOWN_PILES = 3
_SLOW_BYTES_PER_STEP = KIB
_SOON_STEPS = 1000
_MIN_RETRACES = 3
_RECORD_MORE = (
    "Profile ten or more steps after the first (`TensorBoard(profile_batch=(2, 12))`), or run "
    "`profan record train.py`, which follows the whole run."
)
_KEPT_TENSORS = (
    "Something keeps a reference to each one: look for a list, dict or attribute that collects this result (or that "
    "of a later op, which may have reused the buffer in place). Keep `float(x)` or a running total instead, or bound "
    "the container."
)
_ADVICE_BY_ORIGIN = {
    "host_conversion": "Each is a NumPy array converted to a tensor and then kept. Keras 2's `fit` and `predict` "
    "leave their copy of the data in reference cycles, which Python collects only now and then. Convert the array "
    "once with `tf.constant`, outside the loop, or call `gc.collect()` after each call. If that changes nothing, "
    "a container holds them.",
    "constant": "Each is a constant of a new graph. Pass the value as an argument to one `tf.function`, instead "
    "of capturing it in a new one.",
}


def growth(host: Host) -> list[Finding]:
    traced = list(retracing(host))
    for account in host.accounts.values():
        traced += _verdicts(host, account, is_retracing=any(each.kind == "retracing" for each in traced))
    if host.data.trace and not host.accounts:
        traced.append(_undecided(None, "There are no allocator events to judge by.", "Run `profan record train.py`."))
    return with_process_growth(host, traced)


def retracing(host: Host) -> Iterator[Finding]:
    spans = host.trace.spans
    rows, modes = spans.stat("tf_function_call")
    count_rows, counts = spans.stat("tracing_count")
    count_at = dict(zip(count_rows.tolist(), texts_at(counts, np.arange(len(count_rows))), strict=True))
    calls: dict[str | None, int] = defaultdict(int)
    traces: dict[str | None, list[int]] = defaultdict(list)
    for row, name, mode in zip(
        rows.tolist(), texts_at(spans.name, rows), texts_at(modes, np.arange(len(rows))), strict=True
    ):
        calls[name] += 1
        if (mode or "").startswith("traced"):
            traces[name].append(row)
    for name, traced in sorted(traces.items(), key=lambda item: -len(item[1])):
        total = max(int(text) if (text := count_at.get(row) or "").isdecimal() else 0 for row in traced)
        steps = set(host.steps.at(spans.start_ps[traced]).tolist()) - {NONE}
        # A count that stays low means a new tf.function each time, or namesakes that were each traced once.
        is_recreated = total < _MIN_RETRACES
        if len(traced) < _MIN_RETRACES or (is_recreated and len(steps) < MIN_PERIODS):
            continue
        yield Finding(
            kind="retracing",
            severity="warning",
            op_name=name,
            title=f"`{name}` was traced {len(traced):,} times in {counted(calls[name], 'call')}",
            evidence=(
                "Each call was the first of a new `tf.function`."
                if is_recreated
                else f"TensorFlow counts {total:,} traces of it so far."
            )
            + " Each trace builds a graph, mostly in host memory that no allocator reports.",
            advice="Create the `tf.function` once, outside the loop."
            if is_recreated
            else "Pass tensors rather than Python numbers (`tf.constant(x)`). For changing shapes, give an "
            "`input_signature` or set `reduce_retracing=True`.",
        )


def _verdicts(host: Host, account: Account, *, is_retracing: bool) -> Iterator[Finding]:
    name, ledger = account.allocator, account.ledger
    if ledger.is_sample:
        yield _undecided(name, "The file holds only a sample of the events.", "Give profan the .xplane.pb.")
        return
    periods = find_periods(host.steps, account)
    if len(periods) < MIN_PERIODS:
        held = counted(len(periods), "step") if len(periods) else "no steps and no repeating pattern"
        yield _undecided(
            name, f"The capture holds {held}; telling growth from warm-up takes {MIN_PERIODS}.", _RECORD_MORE
        )
        return
    found = find_growth(account, periods)
    piles = [pile for pile in found.piles if not (is_retracing and pile.example.origin == "constant")]
    doubts = [_doubt(account, periods, pile) for pile in piles]
    if leaks := [pile for pile, doubt in zip(piles, doubts, strict=True) if not doubt]:
        shown = [pile for pile in leaks[:_SHOWN_PILES] if 100 * pile.bytes_per_step >= leaks[0].bytes_per_step]
        yield from (_leak(account, periods, pile, leaks) for pile in shown)
    elif reason := next(filter(None, doubts), None) or _blind_spot(host, account, found):
        yield _undecided(name, reason, _RECORD_MORE)
    elif not is_retracing:
        yield _no_leak(name, periods, found)


def _doubt(account: Account, periods: Periods, pile: Pile) -> str | None:
    rate = f"{format_bytes(pile.bytes_per_step)} a step"
    if pile.example.role == "input" and pile.example.origin in ("input_pipeline", "tensor"):
        return f"Input data piles up at {rate}, but a shuffle, prefetch or cache buffer does that until it is full."
    if periods.are_guessed and any(each.op_name == "VarHandleOp" for each in account.descriptions):
        return "Buffers pile up, but variables are being created and no step is marked: a model may be being built."
    return None


def _blind_spot(host: Host, account: Account, found: Growth) -> str | None:
    if len(account.ledger.jumps_bytes):
        return "Nothing is seen to pile up, but the trace has lost events."
    if found.unexplained_rise_bytes:
        return (
            f"Memory in use at the end of a step is still rising, by {format_bytes(found.unexplained_rise_bytes)}, "
            "but old buffers are freed too, as when a queue fills."
        )
    if host.misses_small_requests(account.allocator):
        return "Nothing of 256 KiB or more piles up, but this allocator does not record smaller requests."
    return None


def _leak(account: Account, periods: Periods, pile: Pile, piles: list[Pile]) -> Finding:
    example, ledger = pile.example, account.ledger
    name = example.op_name or example.graph_op
    owner = (
        "Several ops leak" if not pile.is_one_op else f"`{name}` leaks" if name else f"`{example.origin}` buffers leak"
    )
    shape = example.shape or example.inferred_shape
    kind = " ".join(filter(None, (example.inferred_data_type or (shape and example.data_type), shape)))
    evidence = (
        f"{counted(len(pile.buffers), 'buffer')}{f' such as {kind}' if kind else ''}"
        f"{f' of layer `{example.layer}`' if example.layer else ''} "
        f"from {len(periods):,} {'rounds of the loop' if periods.are_guessed else 'steps'} are still alive at the "
        f"end, {format_bytes(pile.requested_bytes)} in all: {exact_bytes(pile.bytes_per_step)} a step."
    )
    if pile is piles[0] and len(piles) > 1:
        rest = sum(each.bytes_per_step for each in piles[1:])
        evidence += f" {counted(len(piles) - 1, 'other kind')} of buffer add {exact_bytes(rest)} a step."
    severity: Severity = "warning" if pile.bytes_per_step >= _SLOW_BYTES_PER_STEP else "info"
    if ledger.budget_bytes:
        room = max(ledger.budget_bytes - int(account.steady_bytes[account.steady_peak]), 0)
        remaining = int(room / max(sum(each.chunk_bytes_per_step for each in piles), 1))
        evidence += (
            f" The allocator's {format_bytes(ledger.budget_bytes)} will be full in about {counted(remaining, 'step')}."
        )
        severity = "error" if remaining < _SOON_STEPS and severity == "warning" else severity
    seconds = max(periods.end_ps - int(periods.start_ps[0]), 1) / 1e12
    return Finding(
        kind="leak",
        severity=severity,
        allocator=account.allocator,
        op_name=name if pile.is_one_op else None,
        layer=example.layer,
        shape=shape,
        source=example.source,
        title=f"{owner} {format_bytes(pile.bytes_per_step)} a step",
        evidence=evidence,
        advice=_ADVICE_BY_ORIGIN.get(example.origin, _KEPT_TENSORS),
        size_bytes=pile.requested_bytes,
        saving_bytes=int(ledger.size_bytes[pile.buffers[ledger.opened[pile.buffers] <= ledger.peak]].sum()),
        bytes_per_step=pile.bytes_per_step,
        bytes_per_second=round(pile.bytes_per_step * len(periods) / seconds),
    )


def _no_leak(allocator: str, periods: Periods, found: Growth) -> Finding:
    return Finding(
        kind="no_leak",
        severity="info",
        allocator=allocator,
        title=f"No tensor leak in {len(periods):,} {'rounds of the loop' if periods.are_guessed else 'steps'}",
        evidence=f"No kind of buffer piles up. {format_bytes(found.first_end_bytes)} is in use after the first, "
        f"and {format_bytes(found.last_end_bytes)} after the last.",
        advice="If the process still grows, the cause is outside this allocator, and `profan record` finds it.",
    )


def _undecided(allocator: str | None, reason: str, advice: str) -> Finding:
    return Finding(
        kind="leak_undecided",
        severity="info",
        allocator=allocator,
        title="Whether memory leaks is unknown",
        evidence=reason,
        advice=advice,
    )
