"""Starting a process that only reads and reports."""

import os
import sys
from importlib import import_module


def import_pandas_alone() -> None:
    """pandas loads pyarrow wherever it is installed, at a tenth of a second and 45 MB, and works without it.

    Such a process cannot write Parquet, nor take tables from a process that did load pyarrow.
    """
    if {"pandas", "pyarrow"} & sys.modules.keys():
        return
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no matrix is multiplied, and idle workers spin
    sys.modules["pyarrow"] = None  # type: ignore[assignment]
    try:
        import_module("pandas")
    finally:
        del sys.modules["pyarrow"]
