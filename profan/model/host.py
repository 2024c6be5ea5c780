"""Everything that was read about one host of a run."""

from dataclasses import dataclass, field

from profan.model.failure import OomLog
from profan.model.graph import Program
from profan.model.recording import Recording
from profan.model.trace import Trace


@dataclass(frozen=True)
class HostData:
    name: str
    trace: Trace | None = None
    program: Program = field(default_factory=Program)
    recording: Recording | None = None
    damage: tuple[str, ...] = ()  # files that could not be read, or not wholly
    oom: OomLog = field(default_factory=OomLog)
