"""What the recorder costs: `python benchmarks/recorder.py [overhead|memory]`. Needs TensorFlow and quiet cores.

overhead: a 10 ms step, in fresh processes with and without `profan record`, taking turns. Step times drift between
processes by more than the recorder adds, so it also times how much of each step lies outside TensorFlow's own call.
memory: the process's live memory over 100,000 short steps, with and without.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
STEP_SECONDS = 0.010
UNTIMED_STEPS, TIMED_STEPS = 20, 1500  # the trace ends at step 10
MEMORY_STEPS, MEMORY_EVERY = 100_000, 10_000


def timed_steps(repeats: int) -> dict[str, float]:
    import tensorflow as tf

    weights = tf.Variable(tf.random.normal((256, 256), stddev=0.05))

    @tf.function
    def step(values: "tf.Tensor") -> "tf.Tensor":
        for _ in range(repeats):
            values = tf.tanh(values @ weights)
        return values

    inside, call = [0.0], step._call

    def timed_call(*arguments: object) -> object:
        began = time.perf_counter()
        result = call(*arguments)
        inside[0] += time.perf_counter() - began
        return result

    step._call, batch = timed_call, tf.ones((256, 256))
    for _ in range(UNTIMED_STEPS):
        step(batch)
    inside[0], began, others = 0.0, time.perf_counter(), _recorder_thread_seconds()
    for _ in range(TIMED_STEPS):
        step(batch)
    total = time.perf_counter() - began
    outside = total - inside[0] + _recorder_thread_seconds() - others
    return {"step": total / TIMED_STEPS, "outside": outside / TIMED_STEPS}


def _recorder_thread_seconds() -> float:
    import threading

    clocks = [time.pthread_getcpuclockid(each.ident) for each in threading.enumerate() if each.name == "profan"]
    return sum(map(time.clock_gettime, clocks))


def long_run(_: int) -> list[dict[str, int]]:
    import tensorflow as tf

    from profan.recorder.counters import Counters

    step, batch, counters, samples = tf.function(tf.tanh), tf.ones((8, 8)), Counters(), []
    for number in range(1, MEMORY_STEPS + 1):
        step(batch)
        if number % MEMORY_EVERY == 0:
            samples.append(counters.read())
    return samples


def run(workload: str, argument: int, logdir: str | None) -> dict | list:
    recorder = ["-m", "profan", "record", "-o", logdir] if logdir else []
    command = [sys.executable, *recorder, __file__, "--workload", workload, str(argument)]
    environment = os.environ | {"NO_GCE_CHECK": "true"}
    return json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)


def overhead(logdir: str) -> None:
    repeats = max(round(8 * STEP_SECONDS / run("timed_steps", 8, None)["step"]), 1)
    rounds = [(run("timed_steps", repeats, None), run("timed_steps", repeats, logdir)) for _ in range(ROUNDS)]
    for name, results in zip(("plain", "recorded"), zip(*rounds, strict=True), strict=True):
        steps = ", ".join(f"{each['step'] * 1e3:.2f}" for each in results)
        print(f"{name:>9}: {steps} ms a step, over {TIMED_STEPS:,} steps each")
    whole = statistics.median(recorded["step"] / plain["step"] - 1 for plain, recorded in rounds)
    own = statistics.median(recorded["outside"] - plain["outside"] for plain, recorded in rounds)
    print(f"End to end: {whole:+.1%}. The recorder's own time: {own * 1e6:.0f} us, {own / STEP_SECONDS:.2%} of 10 ms.")


def memory(logdir: str) -> None:
    for name, where in (("plain", None), ("recorded", logdir)):
        first, *_, last = run("long_run", 0, where)
        changes = {key: last[key] - first[key] for key in ("rss_bytes", "malloc_live_bytes", "python_blocks")}
        print(f"{name:>9}: from step {MEMORY_EVERY:,} to {MEMORY_STEPS:,}: {changes}")
    print(f"The journal is {next(Path(logdir).rglob('*.jsonl')).stat().st_size:,} B.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--workload"]:
        print(json.dumps({"timed_steps": timed_steps, "long_run": long_run}[sys.argv[2]](int(sys.argv[3]))))
    else:
        for wanted in sys.argv[1:] or ("overhead", "memory"):
            with tempfile.TemporaryDirectory() as scratch:
                {"overhead": overhead, "memory": memory}[wanted](scratch)
