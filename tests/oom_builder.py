"""Constructs BFC dumps with a known answer, in the forms of several releases."""

from collections import Counter
from pathlib import Path

import profan

MIB = 1 << 20
OOM_FIXTURES = Path(__file__).parent / "fixtures" / "oom"
END = 2**64 - 1


def human(size):
    for unit, decimals, name in ((1 << 30, 2, "GiB"), (MIB, 2, "MiB"), (1 << 10, 1, "KiB")):
        if size >= unit:
            return f"{size / unit:.{decimals}f}{name}"
    return f"{size}B"


def dump(request, regions, limit, *, allocator="GPU_0_bfc", op="model/dense/MatMul", release="2.13", start=0x7F << 40):
    """Each region is a list of chunk sizes, negative for a free chunk."""
    is_recent = release == "2.22"
    prefix = "I0000 00:00:1714564800.000001    77 " if is_recent else "2024-05-01 12:00:00.000001: I tsl/framework/"
    used = [size for region in regions for size in region if size > 0]
    held = sum(abs(size) for region in regions for size in region)
    lines = [
        f"Allocator ({allocator}) ran out of memory trying to allocate {human(request)} (rounded to {request})"
        f"{' from the lower end ' if is_recent else ''}requested by op {op}",
        f"BFCAllocator dump for {allocator}",
    ]
    address = start
    for region in regions:
        lines.append(f"Next region of size {sum(map(abs, region))}")
        for number, size in enumerate(region, 1):
            following = END if number == len(region) else number
            lines.append(f"{'InUse' if size > 0 else 'Free '} at {address:x} of size {abs(size)} next {following}")
            address += abs(size)
        address += 4096
    lines.append("     Summary of in-use Chunks by size: ")
    lines += [f"{n} Chunks of size {size} totalling {human(n * size)}" for size, n in sorted(Counter(used).items())]
    lines.append(f"Sum Total of in-use chunks: {human(sum(used))}")
    if not is_recent:
        lines.append(f"Total bytes in pool: {held} memory_limit_: {limit} available bytes: {limit - held}")
    spelled = human if is_recent else str
    stats = {"Limit": spelled(limit), "InUse": spelled(sum(used)), "MaxInUse": spelled(held), "NumAllocs": 99}
    lines.append("Stats: \n" + "".join(f"{name + ':':<18}{value:>16}\n" for name, value in stats.items()))
    return "".join(f"{prefix}bfc_allocator.cc:100] {line}\n" for line in lines)


def load(folder, content, name="train.log"):
    path = Path(folder, name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return profan.load(path)


def verdicts(profile):
    found = profile.findings()
    return list(found[found["kind"].str.startswith("oom_")].itertuples())


def verdict(profile):
    [only] = verdicts(profile)
    return only
