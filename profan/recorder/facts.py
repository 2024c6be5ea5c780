"""Versions and settings, and the choice of the CPU's allocator."""

import os
import platform
import sys
from typing import Any

import psutil

# Never the whole environment, nor all of TF_*: TF_CONFIG, TF_VAR_* and TF_TOKEN_* hold addresses and secrets.
_SETTINGS = """
    MALLOC_ARENA_MAX MALLOC_MMAP_THRESHOLD_ MALLOC_TOP_PAD_ MALLOC_TRIM_THRESHOLD_ ONEDNN_PRIMITIVE_CACHE_CAPACITY
    PYTHONMALLOC TF_CPU_ALLOCATOR_USE_BFC TF_CPU_BFC_MEM_LIMIT_IN_MB TF_CUDNN_USE_AUTOTUNE
    TF_CUDNN_WORKSPACE_LIMIT_IN_MB TF_DISABLE_RZ_CHECK TF_ENABLE_GPU_GARBAGE_COLLECTION TF_ENABLE_ONEDNN_OPTS
    TF_FORCE_GPU_ALLOW_GROWTH TF_FORCE_UNIFIED_MEMORY TF_GPU_ALLOCATOR TF_GPU_HOST_MEM_LIMIT_IN_MB TF_USE_LEGACY_KERAS
    XLA_PYTHON_CLIENT_ALLOCATOR XLA_PYTHON_CLIENT_MEM_FRACTION XLA_PYTHON_CLIENT_PREALLOCATE
""".split()
_PACKAGES = {"tensorflow": "TensorFlow", "keras": "Keras", "tf_keras": "tf-keras", "numpy": "NumPy", "profan": "profan"}
_USE_BFC, _BFC_LIMIT = "TF_CPU_ALLOCATOR_USE_BFC", "TF_CPU_BFC_MEM_LIMIT_IN_MB"
_DEFAULT_BFC_LIMIT_MB = 64 << 10


def versions() -> dict[str, str]:
    loaded = {label: getattr(sys.modules.get(name), "__version__", None) for name, label in _PACKAGES.items()}
    return {
        "Python": platform.python_version(),
        **{label: str(version) for label, version in loaded.items() if version},
        "System": f"{platform.system()} {platform.machine()}",
    }


def settings() -> dict[str, str]:
    return {name: os.environ[name] for name in _SETTINGS if name in os.environ}


def choose_allocator(choice: str, context: Any, *, has_started: bool) -> tuple[str, dict[str, str]]:
    """How the choice came out, in words, and the environment that TensorFlow must start in to get it."""
    own = os.environ.get(_USE_BFC)
    if own is not None and own.lower() in ("1", "true"):
        return f"BFC, as {_USE_BFC} asks", {}
    if has_started:
        return "TensorFlow's own, which was in use before the recording began", {}
    if choice == "native" or (choice == "auto" and (own is not None or _has_accelerator(context))):
        return "TensorFlow's own", {}
    # BFC's default limit must not fail a script that fits in RAM.
    ram_mb = psutil.virtual_memory().total >> 20
    limit = {_BFC_LIMIT: str(ram_mb)} if ram_mb > _DEFAULT_BFC_LIMIT_MB and _BFC_LIMIT not in os.environ else {}
    return "BFC, forced by profan: every tensor has an event, but malloc's effects are hidden", {
        _USE_BFC: "true"
    } | limit


def _has_accelerator(context: Any) -> bool:
    return any("CPU" not in device.device_type for device in context.list_physical_devices())
