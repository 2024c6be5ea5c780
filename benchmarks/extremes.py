"""Writes the report for constructed traces of unusual shapes, and prints what that costs.

Usage: python benchmarks/extremes.py [NAME...]
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from speed import BIN, run
from traces import ensure_traces, repeat

from profan.read import schemas

MILLION = 1_000_000
_STATS = ("allocator_name", "addr", "requested_bytes", "allocation_bytes", "bytes_allocated", "tf_op", "data_type")


def _plane(space: Any, name: str) -> Any:
    plane = space.planes.add(name=name.encode())
    for key, stat in enumerate((*_STATS, "GPU_0_bfc"), start=1):
        plane.stat_metadata[key].name = stat.encode()
    for key, event in enumerate(("MemoryAllocation", "MemoryDeallocation", "kernel"), start=1):
        plane.event_metadata[key].name = event.encode()
    return plane


def _memory_event(line: Any, number: int, name_id: int | None = None) -> None:
    """Even numbers allocate 256 B, and odd ones free it."""
    event = line.events.add(metadata_id=1 + number % 2, offset_ps=number * MILLION)
    event.stats.add(metadata_id=1, ref_value=len(_STATS) + 1)
    for key, value in ((2, 4096), (3, 256), (4, 256), (5, 256 - 256 * (number % 2)), (7, 1)):
        event.stats.add(metadata_id=key, int64_value=value)
    if name_id:
        event.stats.add(metadata_id=6, ref_value=name_id)


def distinct_names(space: Any) -> None:
    plane = _plane(space, "/host:CPU")
    line = plane.lines.add()
    for number in range(MILLION):
        name = f"model/block_{number // 100}/layer_{number % 100}/MatMul"
        plane.stat_metadata[100 + number].name = name.encode()
        plane.event_metadata[100 + number].name = f"{name}:MatMul".encode()
        line.events.add(metadata_id=100 + number, offset_ps=2 * number * MILLION - 1, duration_ps=9)
        _memory_event(line, 2 * number, 100 + number)
        _memory_event(line, 2 * number + 1)


def one_event_per_line(space: Any) -> None:
    plane = _plane(space, "/host:CPU")
    for number in range(MILLION):
        _memory_event(plane.lines.add(id=number, name=b"thread"), number)


def device_events(space: Any) -> None:
    line = _plane(space, "/host:CPU").lines.add()
    for number in range(1000):
        _memory_event(line, number)
    device = _plane(space, "/device:GPU:0")
    stream = device.lines.add()
    for number in range(5 * MILLION):
        device.stat_metadata[100 + number % 5000].name = b"layer_%d/MatMul:MatMul" % (number % 5000)
        event = stream.events.add(metadata_id=3, offset_ps=number * MILLION, duration_ps=1000)
        event.stats.add(metadata_id=2, int64_value=number)
        event.stats.add(metadata_id=6, ref_value=100 + number % 5000)


BUILDERS: dict[str, Callable[[Any], None]] = {
    each.__name__: each for each in (distinct_names, one_event_per_line, device_events)
}


def write(name: str, path: Path) -> None:
    if name == "over_2_gb":
        repeat(ensure_traces()["medium"], path, 19)
    else:
        BUILDERS[name](space := schemas.message("xplane.Space")())
        path.write_bytes(space.SerializeToString())


if __name__ == "__main__":
    for wanted in sys.argv[1:] or [*BUILDERS, "over_2_gb"]:
        with tempfile.TemporaryDirectory() as scratch:
            trace, report = Path(scratch, "host.xplane.pb"), Path(scratch, "report.html")
            # In a process of its own, because a child's peak memory starts from its parent's.
            if not (child := os.fork()):
                write(wanted, trace)
                os._exit(0)
            os.waitpid(child, 0)
            cost = run([BIN / "profan", "report", trace, "-o", report], {}) or sys.exit(f"profan failed on {wanted}")
            sizes = (trace.stat().st_size, cost.peak_bytes, report.stat().st_size)
            print(
                f"| {wanted} | {cost.seconds:.1f} s |",
                " | ".join(f"{size / 1e6:,.0f} MB" for size in sizes),
                "|",
                flush=True,
            )
