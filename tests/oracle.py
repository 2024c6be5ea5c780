"""A plain protobuf reading of a trace, and TensorBoard's converter: what profan is held against."""

import json
import shutil
import tempfile
from pathlib import Path

from profan.read import schemas


def events(data):
    """Every event of a trace as (plane, name, start_ps, duration_ps, stats), in file order."""
    for plane in schemas.message("xplane.Space").FromString(data).planes:
        names = {key: entry.name.decode() for key, entry in plane.stat_metadata.items()}
        for line in plane.lines:
            for event in line.events:
                stats = {}
                for stat in event.stats:
                    kind = stat.WhichOneof("value")
                    value = getattr(stat, kind) if kind else None
                    value = value.decode() if isinstance(value, bytes) else value
                    stats[names.get(stat.metadata_id)] = names.get(value) if kind == "ref_value" else value
                name = plane.event_metadata[event.metadata_id].name.decode()
                yield plane.name.decode(), name, line.timestamp_ns * 1000 + event.offset_ps, event.duration_ps, stats


def converted(logdir, tool="memory_profile", module=None):
    """The converter writes beside its input, so it gets a copy."""
    from xprof.convert import raw_to_tool_data

    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copyfile(trace_of(logdir), Path(scratch, "host.xplane.pb"))
        options = {}
        if module:
            raw_to_tool_data.xspace_to_tool_names([str(copy)])  # extracts the HLO protos
            (found,) = Path(scratch).glob(f"{module}*.hlo_proto.pb")
            options = {"module_name": found.name.removesuffix(".hlo_proto.pb"), "memory_space": "0"}
        return json.loads(raw_to_tool_data.xspace_to_tool_data([str(copy)], tool, options)[0])


def trace_of(logdir):
    return min(Path(logdir).rglob("*.xplane.pb"))


def table_rows(profile, smallest_bytes=0):
    """The ordinary rows of a converted table: occurrences by allocator, op, sizes, region, dtype and shape."""
    rows = {}
    for allocator, part in profile.get("memoryProfilePerAllocator", {}).items():
        for row in part.get("activeAllocations", []):
            if (index := int(row.get("snapshotIndex", 0))) < 0:
                continue
            tags = part["memoryProfileSnapshots"][index]["activityMetadata"]
            text = [tags.get(key) for key in ("tfOpName", "regionType", "dataType", "tensorShape")]
            op, region, data_type, shape = (None if each in ("", "(null)") else each for each in text)
            sizes = int(tags["requestedBytes"]), int(tags["allocationBytes"])
            if sizes[0] >= smallest_bytes:
                rows[(allocator, op, *sizes, region, data_type, shape)] = int(row["numOccurrences"])
    return rows


def breakdown_rows(breakdown):
    """The same key, from profan's breakdown."""
    rows = {}
    for row in breakdown[breakdown["data_type"].notna()].itertuples():
        key = (
            row.allocator,
            row.op_name,
            row.requested_bytes,
            row.allocation_bytes,
            row.region_type,
            row.data_type,
            row.shape,
        )
        rows[key] = rows.get(key, 0) + row.occurrences
    return rows
