"""Keeps what a post-mortem needs when the script runs out of memory."""

import os
import shutil
import tempfile
from pathlib import Path

from profan.recorder.journal import Journal

LOG_SUFFIX = ".profan.oom.log"
_VARIABLE = "TF_BFC_MEMORY_DUMP"
_MAX_CAUSES = 20


class Dumps:
    """The allocator dumps itself at every refusal, harmless ones too, so only the last dump is kept."""

    def __init__(self) -> None:
        # TensorFlow skips the dump, with a complaint, unless the folder exists.
        self._folder = Path(tempfile.mkdtemp(prefix="profan-"))
        self._prefix = str(self._folder / "bfc")
        os.environ.setdefault(_VARIABLE, self._prefix)

    def newest(self) -> Path | None:
        """Deletes the others."""
        dumps = sorted(self._folder.glob("bfc*"), key=lambda path: path.suffix)
        for path in dumps[:-1]:
            path.unlink()
        return dumps[-1] if dumps else None

    def keep(self, error: BaseException | None, journal: Journal) -> None:
        if failure := _exhaustion(error):
            with open(journal.beside(LOG_SUFFIX), "a", encoding="utf-8", errors="replace") as log:
                log.write(f"{type(failure).__module__}.{type(failure).__name__}: {failure}\n")
            if dump := self.newest():
                shutil.move(dump, journal.beside(f".profan.{dump.name}"))

    def discard(self) -> None:
        if os.environ.get(_VARIABLE) == self._prefix:
            del os.environ[_VARIABLE]
        shutil.rmtree(self._folder, ignore_errors=True)


def _exhaustion(error: BaseException | None) -> BaseException | None:
    for _ in range(_MAX_CAUSES):
        if error is None or type(error).__name__ == "ResourceExhaustedError":
            return error
        error = error.__cause__ or error.__context__
    return None
