"""The variables, layers and graphs that exist at one moment."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from profan.model.tensors import data_type_name, format_shape
from profan.recorder import heap

_MAX_VARIABLES = 2000


def _is_class(*names: str) -> Callable[[type], bool]:
    """By name, which serves Keras 2, Keras 3 and tf-keras alike, and imports none of them."""
    return lambda base: base.__name__ in names and base.__module__.startswith(("keras", "tf_keras", "tensorflow"))


def function_graphs(objects: list[Any]) -> list[Any]:
    return [graph for graph in heap.instances(objects, _is_class("FuncGraph")) if hasattr(graph, "name")]


def layers(objects: list[Any]) -> dict[str, Any]:
    found = [each for each in heap.instances(objects, _is_class("Layer")) if hasattr(each, "name")]
    models = heap.distinct(heap.instances(found, _is_class("Model")))
    # Cells and metrics are layers too, but the report names those that the user put in a model.
    inner = [layer for model in models for layer in getattr(model, "layers", ())] or found
    model_names = {model.name for model in models}
    return {
        "layers": {layer.name: type(layer).__name__ for layer in inner if layer.name not in model_names},
        "models": sorted(model_names),
    }


def variables(objects: list[Any]) -> list[dict[str, Any]]:
    """Weights and optimizer state, largest first."""
    owners = _owners(objects)
    found: list[dict[str, Any]] = []
    for variable in heap.instances(objects, _is_class("ResourceVariable", "UnliftedInitializerVariable")):
        with suppress(AttributeError, TypeError, ValueError):  # half built, or of no fixed shape
            default = {"name": variable.name, "role": "weights"} if variable.trainable else None
            if description := owners.get(id(variable), default):
                dimensions = tuple(variable.shape.as_list())
                found.append(
                    description
                    | {"device": variable.device.rpartition("device:")[2], "shape": format_shape(dimensions)}
                    | {"data_type": data_type_name(variable.dtype.as_datatype_enum)}
                    | {"size_bytes": math.prod(dimensions) * variable.dtype.size}
                )
    return sorted(found, key=lambda each: -each["size_bytes"])[:_MAX_VARIABLES]


def _owners(objects: list[Any]) -> dict[int, dict[str, Any]]:
    owners: dict[int, dict[str, Any]] = {}

    def claim(variable: Any, **description: str | None) -> None:
        name = getattr(variable, "path", None) or variable.name
        # Keras 3 wraps a variable, and a distribution strategy keeps one for each replica.
        inner = getattr(variable, "_value", variable)
        for part in getattr(inner, "_values", None) or [getattr(inner, "_variable", inner)]:
            owners.setdefault(id(part), {"name": name.removesuffix(":0"), **description})

    for optimizer in heap.instances(objects, _is_class("BaseOptimizer", "_BaseOptimizer", "OptimizerV2")):
        with suppress(AttributeError):
            for variable in optimizer.variables() if callable(optimizer.variables) else optimizer.variables:
                claim(variable, role="optimizer state")
    known = layers(objects)["layers"]
    for layer in heap.instances(objects, _is_class("Layer")):
        with suppress(AttributeError, ValueError):  # not built yet
            for variable in layer.weights if layer.name in known else ():
                claim(variable, role="weights", layer=layer.name)
    return owners
