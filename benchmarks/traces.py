"""Makes the benchmark's traces under benchmarks/data: two real recordings, and one repeated ten times."""

import os
import subprocess
import sys
from pathlib import Path

from profan.read import schemas

DATA = Path(__file__).parent / "data"
RECORDED_STEPS = {"small": 24, "medium": 236}  # about 12 MB and 120 MB
REPEATS = 10


def trace_file(name: str) -> Path | None:
    return next((DATA / name).rglob("*.xplane.pb"), None)


def ensure_traces() -> dict[str, Path]:
    for name in RECORDED_STEPS:
        if not trace_file(name):
            settings = {"TF_CPU_ALLOCATOR_USE_BFC": "true", "TF_ENABLE_ONEDNN_OPTS": "1", "NO_GCE_CHECK": "true"}
            subprocess.run([sys.executable, __file__, name], env=os.environ | settings, check=True)
    if not trace_file("large"):
        subprocess.run([sys.executable, __file__, "large"], check=True)
    return {name: path for name in (*RECORDED_STEPS, "large") if (path := trace_file(name))}


def record(logdir: Path, steps: int) -> None:
    """A deep, narrow network, which makes many events per second of training."""
    import tensorflow as tf

    layers = tf.keras.layers
    blocks = [layer for _ in range(24) for layer in (layers.Dense(96, activation="relu"), layers.LayerNormalization())]
    model = tf.keras.Sequential([tf.keras.Input((80,)), *blocks, layers.Dense(1)])
    optimizer, batch = tf.keras.optimizers.Adam(), tf.random.normal((32, 80))

    @tf.function
    def train() -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(batch) ** 2)
        optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights, strict=True))

    train(), train()
    tf.profiler.experimental.start(str(logdir))
    for step in range(steps):
        with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
            train()
    tf.profiler.experimental.stop()


def repeat(source: Path, target: Path, repeats: int) -> None:
    """Each line's events again and again, with shifted times. Written piecewise, as it may pass 2 GB."""
    space = schemas.message("xplane.Space").FromString(source.read_bytes())
    lines = [line for plane in space.planes for line in plane.lines]
    length_ps = max(event.offset_ps + event.duration_ps for line in lines for event in line.events) + 10**9
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        for plane in space.planes:
            pieces = [schemas.message("xplane.Plane")(id=plane.id, name=plane.name).SerializeToString()]
            for line in plane.lines:
                copies = []  # protobuf messages that follow each other merge into one
                for _ in range(repeats):
                    copies.append(line.SerializeToString())
                    for event in line.events:
                        event.offset_ps += length_ps
                pieces += [_header(3, copies), *copies]
            for field in ("lines", "id", "name"):
                plane.ClearField(field)
            pieces.append(plane.SerializeToString())
            file.writelines([_header(1, pieces), *pieces])
        space.ClearField("planes")
        file.write(space.SerializeToString())


def _header(field: int, pieces: list[bytes]) -> bytes:
    length = sum(map(len, pieces))
    groups = [length >> shift & 0x7F for shift in range(0, max(length.bit_length(), 1), 7)]
    return bytes([field << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])


if __name__ == "__main__":
    if sys.argv[1] in RECORDED_STEPS:
        record(DATA / sys.argv[1], RECORDED_STEPS[sys.argv[1]])
    elif medium := trace_file("medium"):
        repeat(medium, DATA / "large" / medium.relative_to(DATA / "medium"), REPEATS)
