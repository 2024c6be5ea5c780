"""One recording: counts steps, and decides when to sample, trace and take a census."""

import gc
import os
import sys
import threading
import time
import tracemalloc
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from profan.recorder import counters, facts, heap, variables
from profan.recorder.census import live_tensors, take_census
from profan.recorder.graphs import Graphs
from profan.recorder.harmless import attempt, warn
from profan.recorder.holders import Holders
from profan.recorder.journal import Journal, now_ns
from profan.recorder.oom import Dumps
from profan.recorder.options import Options
from profan.recorder.schedule import Schedule
from profan.recorder.watch import KERAS_BATCH, Watch
from profan.recorder.window import Window, other_profiler_is_running

_TICK_SECONDS = 0.1
_STEPLESS_WINDOW_SECONDS = 3
_IDLE_SECONDS = 10  # since a call that was never repeated, such as a server's warm-up
_SETTLED_STEP = 10
_TRACEMALLOC_FRAMES = 8  # enough to get from inside NumPy to the user's line
_BY_HAND = "recorder.step()"


class Session:
    """A step ends when something that has happened in it happens again. So step 0 holds the set-up too."""

    def __init__(self, options: Options, journal: Journal, *, finds_calls: bool) -> None:
        self.options, self.journal = options, journal
        self.step = 0
        self._finds_calls = finds_calls  # as opposed to Keras batches alone
        self._step_kind: str | None = None
        self._seen: set[Hashable] = set()  # in this step
        self._last_call_at = 0.0
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._watch, self._graphs, self._holders = Watch(self), Graphs(journal), Holders()
        self._counters, self._schedule = counters.Counters(), Schedule()
        self._has_started = False  # TensorFlow
        self._forced_bfc = False
        self._window: Window | None = None
        self._window_from: int | None = options.first_step  # None once it has had its turn
        self._has_traced = False
        self._cleanup: ExitStack | None = None  # None while stopped

    @property
    def is_running(self) -> bool:
        """Never in a forked child, which shares the parent's files."""
        return self._cleanup is not None and os.getpid() == self._pid

    def start(self) -> None:
        """Also resumes."""
        self._cleanup = cleanup = ExitStack()
        with attempt("start recording"), self._lock:
            self._dumps = Dumps()
            cleanup.callback(self._dumps.discard)
            cleanup.callback(self._watch.remove)
            self._sample("timer")
            self._watch.install()
            stopped = threading.Event()
            cleanup.callback(stopped.set)
            threading.Thread(target=self._keep_time, args=[stopped], name="profan", daemon=True).start()

    def stop(self, error: BaseException | None = None, *, may_resume: bool = False) -> None:
        if not self.is_running:
            return
        with attempt("finish the recording"), self._lock, self._cleanup or ExitStack():
            self._cleanup = None
            with attempt("keep the out-of-memory evidence"):
                self._dumps.keep(error, self.journal)
            # After the last `step()` comes only the end of the block, unless an error came first.
            self._close_window(ends_step=error is not None or self._step_kind != _BY_HAND)
            self._write_facts(**{"A step is": self._step_kind or "unknown, so growth is judged by time"})
            sample = self._sample("end")
            if not may_resume or self._schedule.wants_census(sample):
                self._census(is_final=not may_resume)
            if not may_resume:
                self._trim()

    def stop_at_exit(self) -> None:
        self.stop(getattr(sys, "last_value", None))  # the exception that ended the script

    def count_keras_call(self) -> None:
        self._watch.keras_calls += 1

    def saw(self, kind: str, what: Hashable) -> None:
        if self._step_kind == _BY_HAND or not (self._finds_calls or kind == KERAS_BATCH):
            return
        if what in self._seen:
            self._seen.clear()
            self._next_step(kind)
        elif not self._seen and self.is_running:
            with self._lock:
                self._open_window_if_due()
        self._seen.add(what)
        self._last_call_at = time.monotonic()

    def batch_has_ended(self) -> None:
        """Keras 2 marks its batches too, and a mark that ran on into the next would join them into one."""
        if self._window and self._step_kind != _BY_HAND:
            with attempt("record a step"), self._lock:
                if self._window:
                    self._window.end_step()

    def step_by_hand(self) -> None:
        if self.step and self._step_kind != _BY_HAND and self.is_running:
            with attempt("renumber the steps"), self._lock:  # Keras's batches were only parts of the first
                self._close_window()
                self.step, self._window_from, self._schedule = 0, self.options.first_step, Schedule()
                self.journal.write("renumber")
        self._next_step(_BY_HAND)

    @contextmanager
    def starting_tensorflow(self, context: Any) -> Iterator[None]:
        """The environment is changed only for as long as TensorFlow takes to read it."""
        wanted: dict[str, str] = {}
        with attempt("choose the allocator"):
            wanted = self._choose_allocator(context, has_started=False) if self.is_running else {}
        earlier = {name: os.environ.get(name) for name in wanted}
        os.environ.update(wanted)
        try:
            yield
        finally:
            for name, value in earlier.items():
                os.environ.pop(name) if value is None else os.environ.update({name: value})
        if self.is_running:
            self._begin_with(context)

    def tensorflow_has_started(self, context: Any) -> None:
        if not self._has_started:
            self._choose_allocator(context, has_started=True)
            with attempt("record the graphs"):
                for graph in variables.function_graphs(heap.tracked_objects()):
                    self._graphs.add(graph)
            self._begin_with(context, is_fresh=False)

    def note_ready(self) -> None:
        self.journal.write("ready", time_ns=now_ns(), forced_bfc=self._forced_bfc)

    def add_graph(self, graph: Any) -> None:
        if (self._window or self._window_from is not None) and self.is_running:
            with attempt("record the graphs"):
                self._graphs.add(graph)

    def yield_profiler(self) -> None:
        """Only one can run, and the script's own comes first."""
        if self._window and self.is_running:
            with self._lock:
                warn("the script starts a profiler of its own, so profan's trace ends here. The counters go on.")
                self._close_window()
                self._window_from = 1 if self.step == 0 else None  # Keras 2 only tries one out as it sets up

    def _choose_allocator(self, context: Any, *, has_started: bool) -> dict[str, str]:
        words, wanted = facts.choose_allocator(self.options.allocator, context, has_started=has_started)
        if has_started and self.options.allocator == "bfc" and not words.startswith("BFC"):
            warn("TensorFlow has already chosen its CPU allocator. Set TF_CPU_ALLOCATOR_USE_BFC=true beforehand.")
        self._forced_bfc = bool(wanted)
        self._write_facts(**{"CPU allocator": words})
        return wanted

    def _begin_with(self, context: Any, *, is_fresh: bool = True) -> None:
        with attempt("watch TensorFlow's allocators"), self._lock:
            self._has_started = True
            self.note_ready()
            self._counters.watch_devices(context)
            self._open_window_if_due(is_fresh=is_fresh)

    def _write_facts(self, **more: str) -> None:
        self.journal.write("facts", facts=facts.versions() | more | facts.settings())

    def _next_step(self, kind: str) -> None:
        if not self.is_running:
            return
        with attempt("record a step"), self._lock:
            self.step += 1
            self._step_kind = kind
            self._schedule.stepped()
            if self.step > self.options.last_step:
                self._close_window()
                self._window_from = None
            if self._window:
                self._window.end_step()
            if self._schedule.wants_step_sample(self.step):
                self._tend(self._sample("step"))
            if self._window:
                self._window.begin_step(self.step)
            else:
                self._open_window_if_due()

    def _keep_time(self, stopped: threading.Event) -> None:
        while not stopped.wait(_TICK_SECONDS):
            with attempt("take a sample"), self._lock:
                if not stopped.is_set():
                    self._tick()

    def _tick(self) -> None:
        if self._watch.is_in_call:
            self._last_call_at = time.monotonic()
        elif not self.step and time.monotonic() - self._last_call_at > _IDLE_SECONDS:
            self._seen.clear()
        is_stepless = not self._seen and not self.step
        if self._window and (self._window.is_full or (is_stepless and self._window.seconds > _STEPLESS_WINDOW_SECONDS)):
            self._close_window(ends_step=False)
            # If a long set-up has used it up, the steps get a trace in its place.
            self._window_from = None if self.step else self.options.first_step if is_stepless else 1
        if self._schedule.wants_timer_sample():
            self._dumps.newest()
            sample = self._sample("timer")
            if self._schedule.has_no_steps() and not self._watch.is_in_call:
                self._tend(sample)

    def _tend(self, sample: dict[str, int]) -> None:
        if self.options.tracemalloc and (self.step or self._has_traced) and not tracemalloc.is_tracing():
            tracemalloc.start(_TRACEMALLOC_FRAMES)
            assert self._cleanup is not None
            self._cleanup.callback(tracemalloc.stop)
        is_settled = self._has_traced or self.step >= _SETTLED_STEP
        if is_settled and not self._window and self._schedule.wants_census(sample):
            is_first = not self._schedule.has_counted
            self._census(is_final=False)
            if is_first:
                self._trim()  # a healthy run has no other, and should not keep this one's scratch memory

    def _open_window_if_due(self, *, is_fresh: bool = False) -> None:
        is_due = self._window_from is not None and self._window_from <= self.step <= self.options.last_step
        if self._window or not (is_due and self._has_started):
            return
        self._window_from = None
        if other_profiler_is_running():
            warn("a profiler is already running, so profan records counters and no trace of its own.")
            return
        existing: list[dict[str, Any]] = []
        with attempt("list the variables"):
            existing = [] if is_fresh else variables.variables(heap.tracked_objects())
        with attempt("start the profiler"):
            self._window = Window(self._watch.new_profiler(), self.step)
            self.journal.write("window", time_ns=now_ns(), variables=existing)

    def _close_window(self, *, ends_step: bool = True) -> None:
        window, self._window = self._window, None
        if window is None:
            return
        with attempt("save the trace"):
            self._sample("timer", is_tracing=True)
            if ends_step and (self.step or self._seen):
                window.end_step()
            window.save(self.journal.beside(".xplane.pb"))
        with attempt("list the layers"):
            self.journal.write("layers", **variables.layers(heap.tracked_objects()))
        self._has_traced = True
        self._trim()  # or the profiler's memory would stay in the script's RSS, and hide later growth

    def _trim(self) -> None:
        with attempt("trim malloc's heap"):
            if counters.trim():
                self._sample("trimmed")

    def _sample(self, moment: str, *, is_tracing: bool = False) -> dict[str, int]:
        began = time.thread_time()
        sample = self._counters.read()
        is_tracing = is_tracing or self._window is not None or (self._has_started and other_profiler_is_running())
        where = {"time_ns": now_ns(), "step": self.step, "moment": moment, "is_tracing": is_tracing}
        self.journal.write("sample", **where, **sample, function_traces=self._watch.traces)
        self._schedule.sampled(self.step if moment == "step" else None, cost_seconds=time.thread_time() - began)
        return sample

    def _census(self, *, is_final: bool) -> None:
        with attempt("take a census of Python's objects"):
            tensors, before = live_tensors(), self._counters.read()
            # A script that has turned the collector off may rely on that.
            if gc.isenabled() or is_final:
                gc.collect()
            after = self._sample("collected")
            on_host = max(before.get(name, 0) - after.get(name, 0) for name in ("tensor_bytes", "malloc_live_bytes"))
            self.journal.write(
                "census",
                time_ns=now_ns(),
                step=self.step,
                is_final=is_final,
                keras_calls=self._watch.keras_calls,
                is_predicting=self._watch.is_predicting and not is_final,
                freed_bytes=max(on_host, 0) + max(before.get("device_bytes", 0) - after.get("device_bytes", 0), 0),
                **take_census(tensors, self._holders),
            )
        self._schedule.counted(self._counters.read())
