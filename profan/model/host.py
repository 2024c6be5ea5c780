"""Everything that was read about one host of a run."""

from dataclasses import dataclass, field

from profan.model.graph import Program
from profan.model.trace import Trace


@dataclass(frozen=True)
class HostData:
    name: str
    trace: Trace | None = None
    program: Program = field(default_factory=Program)
    damage: tuple[str, ...] = ()  # files that could not be read, or not wholly
