import os
from pathlib import Path
from typing import NamedTuple

import pytest

from profan.cli import main

os.environ["NO_GCE_CHECK"] = "true"

FIXTURES = Path(__file__).parent / "fixtures"
CORPUS = Path(os.environ.get("PROFAN_CORPUS", Path(__file__).parents[2] / "shared"))
NO_CORPUS = "no corpus of outside traces: set PROFAN_CORPUS to a folder with profiles/ and oom-logs/"


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def corpus():
    """Other people's traces and logs, which cannot be committed."""
    if not (CORPUS / "profiles").is_dir():
        pytest.skip(NO_CORPUS)
    return CORPUS
