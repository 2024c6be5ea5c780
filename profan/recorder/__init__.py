"""Runs inside the user's process, so it loads no pandas, and TensorFlow only after the user has."""

from profan.recorder.api import KerasCallback, record

__all__ = ["KerasCallback", "record"]
