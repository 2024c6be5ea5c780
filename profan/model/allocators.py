"""What an allocator's name says about its memory."""


def is_host_memory(allocator: str) -> bool:
    """`bfc_cpu_allocator_for_gpu` and `gpu_host_bfc` are the computer's RAM, despite their names."""
    name = allocator.lower()
    return "host" in name or "cpu" in name


def is_pinned(allocator: str) -> bool:
    return "host" in allocator.lower()


def sees_only_large_requests(allocator: str) -> bool:
    """oneDNN's allocator passes requests under 256 KiB to malloc, with no event."""
    return allocator == "mklcpu"


def memory_kind(allocator: str) -> str:
    if is_host_memory(allocator):
        return "pinned host memory" if is_pinned(allocator) else "host memory"
    return "GPU memory" if "gpu" in allocator.lower() else "device memory"


def by_importance(allocator: str) -> tuple[bool, bool, int, str]:
    """A sort key: devices in numeric order, then the CPU, then pinned staging memory."""
    return is_host_memory(allocator), is_pinned(allocator), len(allocator), allocator
