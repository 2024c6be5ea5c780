"""Tensors that pile up over a recorded run: in a container, or in reference cycles."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from statistics import median

from profan.analysis.censuses import Growing, containers, rate_during
from profan.analysis.process import counter
from profan.analysis.trends import Stretch, Trend, untraced_run
from profan.model.allocators import is_host_memory, is_pinned
from profan.model.arrays import Ints
from profan.model.finding import Finding
from profan.model.recording import Census, Recording, TensorGroup
from profan.model.units import KIB, MIB, counted, format_bytes

_NOTABLE_BYTES = MIB
_NOTABLE_STEADY_BYTES = 64 * KIB  # above what the handles of a run's iterators come to
_NOTABLE_GARBAGE_BYTES = 8 * MIB
_SLOW_BYTES_PER_STEP = KIB
_REFUTING_SHARE = 0.25  # of the growth that a leak in the trace predicts for the rest of the run
_SMALL_REQUEST_BYTES = 256 * KIB  # which oneDNN's allocator does not count
_EARLY, _LATE = (0.15, 0.5), (0.65, 1.0)  # shares of the run
_RELEASE = "Keep `float(x)` or a running total instead of the tensor, or bound the container (`deque(maxlen=...)`)."


def reference_cycles(recording: Recording, run: Stretch | None) -> Finding | None:
    """Garbage that keeps coming. The first collection also frees the set-up's, and the final one the script's."""
    censuses = [each for each in recording.censuses if not each.is_final]
    intervals = [(before, after) for before, after in pairwise(censuses) if _garbage_bytes(after) >= _NOTABLE_BYTES]
    group = _recurring_garbage(censuses)
    most = max((_garbage_bytes(after) for _, after in intervals), default=0)
    # One buffer at a time that waits for the collector is no pile.
    piles_up = group.count > 1 if group else len(intervals) > 1
    if run is None or most < _NOTABLE_GARBAGE_BYTES or not piles_up:
        return None
    rates = [
        _garbage_bytes(after) / distance
        for before, after in intervals
        if (distance := run.position_of(after) - run.position_of(before)) > 0
    ]
    rate = median(rates) if rates else None
    evidence = (
        f"profan ran Python's collector {counted(len(censuses), 'time')} during the run, which freed up to "
        f"{format_bytes(most)} at a time. Nothing uses that memory, but it is only released by a full collection, "
        "and Python schedules those by the number of objects, not by their size."
    )
    advice = "Call `gc.collect()` every so often, or break the cycle: drop the reference back, or use `weakref`."
    if group:
        size = format_bytes(group.size_bytes // group.count)
        evidence += f" Most of it is tensors of {group.data_type} {group.shape}, {size} each."
        if _is_one_a_call(group, intervals):
            evidence += " There is one for each call of `fit`, `evaluate` or `predict`: Keras's copy of a NumPy input."
            advice = "Call `gc.collect()` after each call, or convert the array once with `tf.constant` and pass that."
            first, last = censuses[0], censuses[-1]
            if (distance := run.position_of(last) - run.position_of(first)) > 0:
                rate = group.size_bytes / group.count * (last.keras_calls - first.keras_calls) / distance
    return Finding(
        kind="reference_cycles",
        severity="warning",
        title=f"{'Tensors' if group else 'Objects'} pile up in reference cycles"
        + (f", at {run.in_words(rate)}" if rate else ""),
        evidence=evidence,
        advice=advice,
        shape=group.shape if group else None,
        size_bytes=most,
        saving_bytes=most,
        bytes_per_step=run.per_step(rate) if rate else None,
        bytes_per_second=run.per_second(rate) if rate else None,
    )


def _garbage_bytes(census: Census) -> int:
    """The tensors' own sizes where they are most of it, as allocators round up."""
    tensors = sum(group.size_bytes for group in census.collected)
    return tensors if 2 * tensors >= census.freed_bytes else census.freed_bytes


def _recurring_garbage(censuses: list[Census]) -> TensorGroup | None:
    seen: dict[tuple[str, str], list[TensorGroup]] = defaultdict(list)
    for census in censuses:
        for group in census.collected:
            if group.count and 2 * group.size_bytes >= _garbage_bytes(census):
                seen[group.data_type, group.shape].append(group)
    recurring = [group for groups in seen.values() if len(groups) > 1 for group in groups]
    return max(recurring, key=lambda group: group.size_bytes, default=None)


def _is_one_a_call(group: TensorGroup, intervals: list[tuple[Census, Census]]) -> bool:
    return any(
        each.shape == group.shape and each.count == after.keras_calls - before.keras_calls
        for before, after in intervals
        for each in after.collected
    )


def tensor_verdicts(
    recording: Recording, run: Stretch | None, traced: list[Finding], *, is_explained: bool
) -> list[Finding]:
    """The trace's verdicts, confirmed, completed or overruled."""
    holders = [each for each in containers(recording.censuses) if each.holder.tensor_bytes]
    holders.sort(key=lambda each: (not each.has_grown, each.holder.name is None, -each.holder.tensor_bytes))
    leaks = [(each, _holder_of(each, holders)) for each in traced if each.kind == "leak"]
    others = [each for each in traced if each.kind != "leak"]
    if is_explained:  # by cycles, or by the constants of new graphs. Only a container proves a further leak.
        return [_with_holder(leak, holder) for leak, holder in leaks if holder and holder.has_grown]
    if run is None:
        return [_with_holder(leak, holder) for leak, holder in leaks] + others
    lasting = [_with_holder(leak, holder) for leak, holder in leaks if not _has_stopped(leak, run)]
    known = sum(map(run.rate_of, lasting))
    if not lasting and _is_predicting(recording, holders):
        return others
    if (late := _untraced_leak(recording, run, holders)) and run.rate_of(late) > 2 * known:
        return [late, *lasting]
    if lasting:
        return lasting + others
    if leaks or not others:
        others.append(_undecided(next((leak.allocator for leak, _ in leaks), None), has_stopped=bool(leaks)))
    return [_for_the_whole_run(each, recording, run) for each in others]


def _holder_of(leak: Finding, holders: list[Growing]) -> Growing | None:
    """By shape, or as the buffer may have been reshaped since, by the size of an item."""
    rate = leak.bytes_per_step or 0
    by_shape = (each for each in holders if each.holder.shape == leak.shape)
    by_size = (each for each in holders if each.has_grown and rate <= 1.1 * _item_bytes(each) <= 4 * rate)
    return next(by_shape, None) or next(by_size, None)


def _item_bytes(growing: Growing) -> float:
    return growing.holder.tensor_bytes / max(growing.holder.length, 1)


def _with_holder(leak: Finding, growing: Growing | None) -> Finding:
    if growing is None:
        return leak
    return replace(
        leak,
        title=f"{leak.title}, into {growing.name}" if growing.holder.name else leak.title,
        evidence=f"{leak.evidence} {_held_by(growing)}",
        advice=_RELEASE,
        saving_bytes=max(leak.saving_bytes or 0, growing.holder.tensor_bytes),
        source=leak.source or growing.holder.source,
    )


def _held_by(growing: Growing) -> str:
    where = f", added at {growing.holder.source}" if growing.holder.source else ""
    size = format_bytes(growing.holder.tensor_bytes)
    return f"They are held by {growing.name}{where}, which {growing.lengths}, about {size}."


def _in_use(run: Stretch, allocator: str | None) -> Ints | None:
    """The counters that cover an allocator, or all of them."""
    names = ["tensor_bytes", "device_bytes"]
    if allocator is not None:
        names = [] if is_pinned(allocator) else names[:1] if is_host_memory(allocator) else names[1:]
    found = [counter(run.samples, name) for name in names if run.has(name)]
    return sum(found[1:], found[0]) if found else None


def _has_stopped(leak: Finding, run: Stretch) -> bool:
    in_use, is_traced = _in_use(run, leak.allocator), run.samples["is_tracing"].to_numpy(dtype=bool)
    if in_use is None or not run.is_by_step or not is_traced.any():
        return False
    last_traced = int(is_traced.nonzero()[0][-1])
    steps_after = run.positions - run.positions[last_traced]
    if steps_after[-1] < 2 * is_traced.sum():
        return False
    late = steps_after >= steps_after[-1] / 2
    predicted = (leak.bytes_per_step or 0) * steps_after[late][0]
    return bool(in_use[late].min() - in_use[last_traced] < _REFUTING_SHARE * predicted)


def _untraced_leak(recording: Recording, run: Stretch, holders: list[Growing]) -> Finding | None:
    """One that the trace missed: it began later, comes every few steps, or is too small for the allocator."""
    in_use = _in_use(run, None)
    growing = next((each for each in holders if each.has_grown), None)
    trend = None if in_use is None else run.trend(in_use)
    if in_use is not None and trend and (trend.total_bytes >= _NOTABLE_BYTES or growing):
        evidence = f"Over {run.extent}, the allocators' use rises steadily, by {format_bytes(trend.total_bytes)}."
        if growing and 2 * growing.rate(run, growing.holder.tensor_bytes) >= trend.rate * _REFUTING_SHARE:
            return _leak(run, trend.rate, trend.total_bytes, evidence, growing)
        # A container that was counted only once has grown too, if it holds more than all that was in use before.
        earlier = run.floor(in_use, *_EARLY)
        if heavy := next(
            (each for each in holders if 2 * (each.holder.tensor_bytes - earlier) >= trend.total_bytes), None
        ):
            return _leak(run, trend.rate, trend.total_bytes, evidence, heavy)
        if 2 * rate_during(recording.censuses, run, trend, lambda census: census.tensor_bytes) >= trend.rate:
            return _leak(run, trend.rate, trend.total_bytes, f"{evidence} Python objects hold the tensors.", None)
        return _held_by_tensorflow(run, trend, evidence) if trend.total_bytes >= _NOTABLE_BYTES else None
    if growing and (
        in_use is None or (not recording.sees_every_tensor and _item_bytes(growing) < _SMALL_REQUEST_BYTES)
    ):
        rate = growing.rate(run, growing.holder.tensor_bytes)
        # A container that is emptied now and then falls far behind the pace at which it began.
        if rate and (not run.is_by_step or 2 * rate * growing.first_census.step >= growing.first_holder.tensor_bytes):
            return _leak(run, rate, growing.holder.tensor_bytes, "No allocator counts these tensors.", growing)
    return None


def _is_predicting(recording: Recording, holders: list[Growing]) -> bool:
    """Then what grows is Keras's own list of outputs, unless the script has one that does too."""
    during = [each for each in recording.censuses if not each.is_final]
    is_one_call = bool(during) and during[-1].is_predicting and during[-1].keras_calls <= 1 + during[0].keras_calls
    return is_one_call and not any(each.has_grown and each.holder.name for each in holders)


def _leak(run: Stretch, rate: float, size_bytes: int, evidence: str, growing: Growing | None) -> Finding:
    leak = Finding(
        kind="leak",
        severity="warning" if rate >= _SLOW_BYTES_PER_STEP else "info",
        title=f"Tensors leak at {run.in_words(rate)}",
        evidence=evidence,
        advice=f"Look for a list, dict or attribute that collects results. {_RELEASE}",
        shape=growing.holder.shape if growing else None,
        size_bytes=size_bytes,
        bytes_per_step=run.per_step(rate),
        bytes_per_second=run.per_second(rate),
    )
    return _with_holder(leak, growing)


def _held_by_tensorflow(run: Stretch, trend: Trend, evidence: str) -> Finding:
    return Finding(
        kind="leak_undecided",
        severity="warning",
        title=f"TensorFlow's own memory grows by {run.in_words(trend.rate)}, which may or may not end",
        evidence=f"{evidence} No Python tensor was seen to hold it. A `cache` or `shuffle` buffer does that until "
        "it is full; variables, models or iterators that are made in a loop do it for ever.",
        advice="Record past the end of the first epoch. If it goes on, build models and datasets once, outside "
        "the loop, and move the trace there with `--steps` to see the op.",
        size_bytes=trend.total_bytes,
        bytes_per_step=run.per_step(trend.rate),
        bytes_per_second=run.per_second(trend.rate),
    )


def _undecided(allocator: str | None, *, has_stopped: bool) -> Finding:
    return Finding(
        kind="leak_undecided",
        severity="info",
        allocator=allocator,
        title="Whether tensors leak is unknown",
        evidence="Buffers piled up during the traced steps, but not for long." if has_stopped else "There is no trace.",
        advice="Record a longer run, with `--allocator bfc` on a CPU.",
    )


def _for_the_whole_run(verdict: Finding, recording: Recording, run: Stretch) -> Finding:
    in_use = _in_use(run, verdict.allocator)
    if in_use is None:
        return verdict if verdict.kind == "no_leak" else _by_malloc(verdict, untraced_run(recording))
    early, late = run.floor(in_use, *_EARLY), run.floor(in_use, *_LATE)
    evidence = f"Over {run.extent}, the least in use is {format_bytes(early)} early on, and {format_bytes(late)} late."
    if (trend := run.trend(in_use)) or late - early >= _NOTABLE_BYTES:
        # The trace alone does not speak for a run whose use goes up afterwards.
        kind = (
            "leak_undecided" if late - early >= (_NOTABLE_STEADY_BYTES if trend else _NOTABLE_BYTES) else verdict.kind
        )
        title = verdict.title if kind == verdict.kind else "Whether tensors leak later in the run is unknown"
        evidence = f"{verdict.evidence} {evidence}"
        return replace(verdict, kind=kind, title=title, evidence=evidence, advice="Record a longer run to be sure.")
    is_partial = not recording.sees_every_tensor and not run.has("device_bytes")
    return replace(
        verdict,
        kind="no_leak",
        title=f"No tensor leak in {run.extent}",
        evidence=f"{verdict.evidence} {evidence}"
        + (" Smaller tensors are in malloc's heap, which is judged on its own." if is_partial else ""),
        advice="Nothing to do.",
    )


def _by_malloc(verdict: Finding, run: Stretch | None) -> Finding:
    """A CPU allocator that keeps no figures leaves every tensor to malloc, which does."""
    if run and run.has("malloc_live_bytes") and not run.has("device_bytes") and verdict.allocator is None:
        live = counter(run.samples, "malloc_live_bytes")
        early, late = run.floor(live, *_EARLY), run.floor(live, *_LATE)
        if late - early < _NOTABLE_BYTES:
            return replace(
                verdict,
                kind="no_leak",
                title=f"No tensor leak on the CPU in {run.extent}",
                evidence=f"Tensors are among malloc's live blocks here, which come to {format_bytes(early)} early on, "
                f"and {format_bytes(late)} late.",
                advice="Nothing to do.",
            )
    return replace(verdict, advice="Record again with `--allocator bfc`.")
