"""Message classes for `protos/`, in a private pool so that they never clash with TensorFlow's."""

from functools import cache
from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def message(name: str) -> Any:
    """The class of a message such as `xplane.Plane`."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"profan.{name}"))


@cache
def _pool() -> Any:
    pool = descriptor_pool.DescriptorPool()
    compiled = files("profan.read").joinpath("schemas.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.Add(file)
    return pool
