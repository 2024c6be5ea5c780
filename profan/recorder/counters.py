"""Figures about the whole process that take microseconds to read."""

import ctypes
import gc
import sys
import tracemalloc
from contextlib import suppress
from functools import cache
from typing import Any

import psutil

_MALLINFO = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()


class _MallocInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _MALLINFO)


@cache
def _glibc() -> Any:
    """None on macOS and Windows, with musl, and before glibc 2.33."""
    with suppress(OSError, AttributeError, TypeError):
        library = ctypes.CDLL(None)
        library.mallinfo2.restype = _MallocInfo
        return library
    return None


def _malloc_info() -> Any:
    info = _glibc().mallinfo2() if _glibc() else None
    # Under tcmalloc or jemalloc, glibc's own heap is all but empty.
    return info if info and info.uordblks > 1 << 20 else None


def small_malloc_bytes() -> int:
    """Live blocks that are not mappings of their own. The profiler's events are among them."""
    return info.uordblks if (info := _malloc_info()) else 0


def trim() -> bool:
    """Has malloc give its free pages back to the system, where it can be asked to."""
    if can_trim := _malloc_info() is not None:
        _glibc().malloc_trim(0)
    return can_trim


class Counters:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._context: Any = None
        self._devices: list[str] = []

    def watch_devices(self, context: Any) -> None:
        """Only once TensorFlow has started: asking would start it, and fix its settings."""
        self._context = context
        for device in context.list_logical_devices():
            with suppress(Exception):  # this device's allocator keeps no statistics
                context.get_memory_info(name := device.name.rpartition("device:")[2])
                self._devices.append(name)

    def read(self) -> dict[str, int]:
        memory, generations = self._process.memory_info(), gc.get_stats()
        found = {
            "rss_bytes": memory.rss,
            "python_blocks": sys.getallocatedblocks(),
            "gc_full_collections": generations[-1]["collections"],
            "gc_collected_objects": sum(each["collected"] for each in generations),
        }
        if hasattr(memory, "shared"):
            found["file_bytes"] = memory.shared
        if info := _malloc_info():
            own = tracemalloc.get_tracemalloc_memory()
            found["malloc_live_bytes"] = max(info.uordblks + info.hblkhd - own, 0)
            found["malloc_free_bytes"] = info.fordblks
        if tracemalloc.is_tracing():
            found["tracemalloc_bytes"] = tracemalloc.get_traced_memory()[0]
        for device in self._devices:
            usage = self._context.get_memory_info(device)
            if device == "CPU:0":  # logical CPUs share one allocator
                found |= {"tensor_bytes": usage["current"], "tensor_peak_bytes": usage["peak"]}
            elif not device.startswith("CPU"):
                found["device_bytes"] = found.get("device_bytes", 0) + usage["current"]
        return found


def live_bytes(sample: dict[str, int]) -> int:
    """One figure that rises with any kind of leak. Tensors may count twice."""
    return sum(sample.get(name, 0) for name in ("tensor_bytes", "device_bytes", "malloc_live_bytes"))
