"""Whatever goes wrong in the recorder, the script carries on."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from profan.model.text import printable

_said: set[str] = set()


def warn(message: str) -> None:
    """Not through `warnings`, which a script may have turned into errors."""
    with suppress(Exception):
        print(f"profan: warning: {printable(message)}", file=sys.stderr)


@contextmanager
def attempt(task: str) -> Iterator[None]:
    """A failure is a warning, given once for each task."""
    try:
        yield
    except Exception as error:
        if task not in _said:
            _said.add(task)
            warn(f"could not {task} ({type(error).__name__}: {error}). The script is not affected.")
