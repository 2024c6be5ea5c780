"""Data goes to standard output; notes and progress go to standard error."""

import os
import sys

from profan.errors import UsageError
from profan.model.text import printable


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def emit(data: str | bytes) -> None:
    try:
        if isinstance(data, bytes):
            sys.stdout.buffer.write(data)
        else:
            sys.stdout.write(data.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
        sys.stdout.flush()
    except OSError as error:
        # Python flushes again as it exits, which must not fail a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # `| head` has seen all that it wants
            raise UsageError(f"Standard output cannot be written ({error.strerror}). Free some space.") from None
