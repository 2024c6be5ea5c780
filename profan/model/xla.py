"""A compiled XLA program, as far as memory is concerned."""

from dataclasses import dataclass
from typing import Literal

from profan.model.tensors import TensorSpec

BufferKind = Literal["parameter", "constant", "output", "temporary", "thread_local"]


@dataclass(frozen=True)
class XlaValue:
    instruction: str
    op_name: str | None  # the framework's name for the op
    op_type: str | None
    spec: TensorSpec
    size_bytes: int
    source: str | None


@dataclass(frozen=True)
class HeapEvent:
    """A step of the compiler's own simulation of a buffer that several values take turns in."""

    value_id: int
    is_free: bool
    shares_with_id: int | None = None


@dataclass(frozen=True)
class XlaBuffer:
    """One buffer allocation. The runtime requests each output and temporary from the allocator."""

    index: int
    size_bytes: int
    kind: BufferKind
    memory_space: int
    values: dict[int, XlaValue]
    result: XlaValue | None  # the value that it holds when the program ends
    heap_events: tuple[HeapEvent, ...]


@dataclass(frozen=True)
class XlaModule:
    name: str
    program_id: int
    buffers: tuple[XlaBuffer, ...]
