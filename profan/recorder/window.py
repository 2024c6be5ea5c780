"""The short stretch of a run that TensorFlow's profiler traces."""

import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from profan.recorder import counters

# Writing a trace takes about five times the memory that its events do.
_MAX_EVENT_BYTES = 192 << 20
_MAX_SECONDS = 120


def other_profiler_is_running() -> bool:
    from tensorflow.python.profiler import profiler_v2

    return profiler_v2._profiler is not None


class Window:
    """Drives a profiler session itself, so that the script's own `start` and `stop` never see it."""

    def __init__(self, session: Any, step: int) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="profan-")
        self._session = session
        try:
            session.start(self._scratch.name, {})
        except BaseException:
            self._scratch.cleanup()
            raise
        self._opened_at, self._malloc_bytes = time.monotonic(), counters.small_malloc_bytes()
        self._span: Any = None
        self.begin_step(step)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._opened_at

    @property
    def is_full(self) -> bool:
        return self.seconds > _MAX_SECONDS or counters.small_malloc_bytes() - self._malloc_bytes > _MAX_EVENT_BYTES

    def begin_step(self, step: int) -> None:
        from tensorflow.python.profiler.trace import Trace

        self.end_step()
        self._span = Trace("step", step_num=step, _r=1)

    def end_step(self) -> None:
        """A step that is never ended leaves no mark."""
        if self._span is not None:
            self._span.__exit__(None, None, None)
            self._span = None

    def save(self, path: Path) -> None:
        with self._scratch as scratch:
            self._session.export_to_tb()
            for trace in Path(scratch).rglob("*.xplane.pb"):
                # In two moves, as a kill between file systems would leave half a trace.
                Path(shutil.move(trace, path.with_suffix(".part"))).replace(path)
