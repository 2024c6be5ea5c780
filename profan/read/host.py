"""Reads all the files of one host."""

from collections.abc import Callable
from dataclasses import replace

from profan.errors import DamagedInputError, ProfanError
from profan.model.graph import Program
from profan.model.host import HostData
from profan.model.trace import Trace
from profan.model.units import MIB
from profan.read import files, oom_files
from profan.read.discovery import SUMMARY_SUFFIXES, HostFiles
from profan.read.files import File
from profan.read.hlo import parse_module
from profan.read.memory_profile import read_memory_profile
from profan.read.programs import program_at, program_beside
from profan.read.recording import read_recording
from profan.read.xplane import read_xplane

MAX_JSON_BYTES = 512 * MIB  # parsing takes about ten times as much memory

Progress = Callable[[float], None]  # called with the share of the trace that has been read


def read_host(host: HostFiles, graph: str | None = None, progress: Progress = lambda _: None) -> HostData:
    """Raises only if nothing at all can be read; whatever else goes wrong is listed as damage."""
    program = program_at(graph) if graph else Program()
    errors: list[ProfanError] = []
    trace = _with_programs(_best_trace(host.traces, errors, progress), host.programs, errors)
    oom = oom_files.read_failures(host.logs, host.dumps, host.recorded, errors)
    recorded = tuple(file for file in host.recorded if not oom_files.is_recorded(file))
    recording = None
    try:
        recording = read_recording(recorded) if recorded else None
    except ProfanError as error:
        errors.append(error)
    if trace is None and recording is None and not oom and errors:
        raise errors[0]
    if recording:
        program += recording.program
    if trace and trace.events:
        try:
            program += program_beside(host.traces[0], host.name, trace.start_epoch_ns)
        except ProfanError as error:
            errors.append(error)
    damage = (*map(str, errors), *(trace.damage if trace else ()), *(recording.damage if recording else ()))
    return HostData(host.name, trace, program, recording, damage, oom)


def _best_trace(forms: tuple[File, ...], errors: list[ProfanError], progress: Progress) -> Trace | None:
    partial = None
    for file in forms:
        try:
            trace = _read_trace(file, progress)
        except ProfanError as error:
            errors.append(error)
            continue
        if not trace.ends_early:
            return replace(trace, damage=partial.damage + trace.damage) if partial else trace
        partial = partial or trace
    return partial


def _read_trace(file: File, progress: Progress) -> Trace:
    if f".{file.name}".endswith(SUMMARY_SUFFIXES):
        limit = files.MAX_IN_MEMORY_BYTES if file.name.endswith(".pb") else MAX_JSON_BYTES
        return read_memory_profile(files.read_bytes(file, limit), file.path)
    data = files.mapped(file)
    return read_xplane(data, file.path, lambda position: progress(position / len(data)))


def _with_programs(trace: Trace | None, programs: tuple[File, ...], errors: list[ProfanError]) -> Trace | None:
    """The viewer extracts these files from the trace, so most are copies of what the trace holds."""
    modules = {(module.name, module.program_id): module for module in (trace.modules if trace else ())}
    for file in programs:
        try:
            if not (module := parse_module(files.read_bytes(file))) or not module.name:
                raise DamagedInputError(f"{file.path}: not an HLO proto. Delete it, or copy it again.")
            modules.setdefault((module.name, module.program_id), module)
        except ProfanError as error:
            errors.append(error)
    if not modules:
        return trace
    return replace(trace or Trace(programs[0].path, ends_early=bool(errors)), modules=tuple(modules.values()))
