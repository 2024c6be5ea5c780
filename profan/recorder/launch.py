"""Runs the script in a process of its own, so that `profan record` outlives even a SIGKILL."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from profan.recorder import startup
from profan.recorder.harmless import attempt
from profan.recorder.journal import Journal
from profan.recorder.oom import LOG_SUFFIX
from profan.recorder.options import Options
from profan.recorder.relay import Relay

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")


def run(options: Options, journal: Journal, arguments: Sequence[str]) -> int:
    """The exit status of `python ARGUMENTS`, or minus the signal that killed it."""
    with tempfile.TemporaryDirectory(prefix="profan-") as scratch, Relay() as relay:
        environment = startup.environment(options, journal, scratch)
        # Descriptors that the user's shell opened for the script stay open.
        script = subprocess.Popen(
            [sys.executable, *arguments], env=environment, stdout=relay.stdout, stderr=relay.stderr, close_fds=False
        )
        with _passing_signals_to(script):
            status = script.wait()
    with attempt("keep the out-of-memory log"):
        if relay.oom_text:
            log = journal.beside(LOG_SUFFIX)
            exception = log.read_bytes() if log.exists() and b"ResourceExhaustedError" not in relay.oom_text else b""
            log.write_bytes(relay.oom_text + exception)
    return status


@contextmanager
def _passing_signals_to(script: "subprocess.Popen[bytes]") -> Iterator[None]:
    def pass_on(number: int, _: object) -> None:
        if not (signal.Signals(number).name in _FROM_THE_KEYBOARD and _has_the_keyboard()):
            script.send_signal(number)

    with ExitStack() as restore:
        for number in (getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)):
            with suppress(ValueError):  # not the main thread
                restore.callback(signal.signal, number, signal.signal(number, pass_on) or signal.SIG_DFL)
        yield


def _has_the_keyboard() -> bool:
    """Then the terminal has signalled the script too."""
    if sys.platform == "win32":
        return True
    for descriptor in range(3):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
