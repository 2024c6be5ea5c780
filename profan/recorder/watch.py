"""Hooks into TensorFlow and Keras, to learn when they start, step and trace."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

from profan.recorder.harmless import attempt
from profan.recorder.patches import Patches
from profan.recorder.sources import frames, user_line

if TYPE_CHECKING:
    from profan.recorder.session import Session

KERAS_BATCH = "a Keras batch"
_MAX_FUNCTIONS = 1000
_MAX_ARGUMENTS = 8

Original = Callable[..., Any]


class Watch:
    """Tells the session of each outermost call that a training loop might repeat."""

    def __init__(self, session: "Session") -> None:
        self.is_in_call = False
        self.traces = 0  # calls of a tf.function that had to trace it
        self.keras_calls = 0
        self.is_predicting = False
        self._session = session
        self._patches = Patches()
        self._thread = threading.get_ident()
        self._is_in_batch = False
        self._graphs_built = 0
        self._traced: Counter[tuple[str, str | None]] = Counter()
        self._executing_eagerly: Callable[[], bool] = lambda: False
        self.new_profiler: Callable[[], Any]

    def install(self) -> None:
        self._patches, self._thread = Patches(), threading.get_ident()
        self._patches.when_imported("tensorflow", self._watch_tensorflow)
        for package in ("keras", "tf_keras"):
            self._patches.when_imported(package, self._watch_keras)

    def remove(self) -> None:
        self._patches.remove()

    def _watch_tensorflow(self, tf: Any) -> None:
        from tensorflow.python.eager import context, def_function, function
        from tensorflow.python.framework import func_graph
        from tensorflow.python.profiler.internal import _pywrap_profiler

        wrap = self._patches.wrap
        self._executing_eagerly = context.executing_eagerly
        self.new_profiler = _pywrap_profiler.ProfilerSession
        wrap(_pywrap_profiler, "ProfilerSession", self._other_profiler)
        wrap(func_graph, "func_graph_from_py_func", self._build_graph)
        wrap(def_function.Function, "__call__", self._function_call)
        wrap(function.ConcreteFunction, "__call__", partial(self._call, "a repeated function call"))
        wrap(tf.data.Dataset, "__iter__", partial(self._call, "a pass over a dataset"))
        wrap(tf.GradientTape, "gradient", partial(self._call, "a repeated gradient"))
        if (current := context.context_safe()) and current._initialized:
            self._session.tensorflow_has_started(current)
        else:
            self._session.note_ready()
            self._await_start(context.Context)

    def _await_start(self, context_class: Any) -> None:
        """Until its first op a script may still hide GPUs or set memory growth, so nothing is touched before."""
        once = Patches()

        def start(original: Original, context: Any) -> None:
            once.remove()
            if not self._patches.are_active:
                return original(context)
            with self._session.starting_tensorflow(context):
                return original(context)

        once.wrap(context_class, "ensure_initialized", start)

    def _watch_keras(self, keras: Any) -> None:
        wrap, callbacks = self._patches.wrap, keras.callbacks.CallbackList
        for mode in ("train", "test", "predict"):
            wrap(callbacks, f"on_{mode}_begin", partial(self._begin_call, mode))
            wrap(callbacks, f"on_{mode}_batch_begin", self._begin_batch)
            wrap(callbacks, f"on_{mode}_batch_end", self._end_batch)
            wrap(callbacks, f"on_{mode}_end", self._end_call)
        wrap(keras.Model, "__call__", partial(self._call, "a repeated model call"))

    def _other_profiler(self, original: Original) -> Any:
        self._session.yield_profiler()
        return original()

    def _build_graph(self, original: Original, /, *args: Any, **kwargs: Any) -> Any:
        graph = original(*args, **kwargs)
        self._graphs_built += 1
        self._session.add_graph(graph)
        return graph

    def _begin_call(self, mode: str, original: Original, /, *args: Any, **kwargs: Any) -> Any:
        self.keras_calls += 1
        self.is_predicting = mode == "predict"
        return original(*args, **kwargs)

    def _end_call(self, original: Original, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._end_batch(original, *args, **kwargs)
        finally:
            self.is_predicting = False

    def _begin_batch(self, original: Original, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_outermost():
            self._is_in_batch = True
            self._session.saw(KERAS_BATCH, KERAS_BATCH)
        return original(*args, **kwargs)

    def _end_batch(self, original: Original, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if self._is_in_batch and self._is_outermost():
            self._is_in_batch = False
            self._session.batch_has_ended()
        return result

    def _is_outermost(self) -> bool:
        return not self.is_in_call and threading.get_ident() == self._thread

    def _call(self, kind: str, original: Original, called: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (self._is_outermost() and self._executing_eagerly()):
            return original(called, *args, **kwargs)
        if not self._is_in_batch:
            self._session.saw(kind, _call_site(called))
        self.is_in_call = True
        try:
            return original(called, *args, **kwargs)
        finally:
            self.is_in_call = False

    def _function_call(self, original: Original, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        graphs_before = self._graphs_built
        result = self._call("a repeated function call", original, function, *args, **kwargs)
        if self._graphs_built != graphs_before and self._executing_eagerly():
            with attempt("count traces"):
                self._note_trace(function, [*args, *kwargs.values()])
        return result

    def _note_trace(self, function: Any, arguments: list[Any]) -> None:
        self.traces += 1
        source = user_line((frame.f_code.co_filename, frame.f_lineno) for frame in frames(sys._getframe()))
        key = function._name, source
        if key in self._traced or len(self._traced) < _MAX_FUNCTIONS:
            self._traced[key] += 1
            self._session.journal.write(
                "function",
                name=function._name,
                source=source,
                calls=self._traced[key],
                last_step=self._session.step,
                is_recreated=function.experimental_get_tracing_count() * 2 <= self._traced[key],
                arguments=", ".join(map(_described, arguments[:_MAX_ARGUMENTS])),
            )


def _call_site(called: Any) -> Hashable:
    """One function called from two lines of a loop is still one step."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return id(frame.f_code), frame.f_lineno, getattr(called, "_name", None) if callable(called) else None


def _described(argument: Any) -> str:
    kind = type(argument).__name__
    if kind in ("EagerTensor", "ndarray"):
        return f"{'tensor' if kind == 'EagerTensor' else 'array'} [{','.join(map(str, argument.shape))}]"
    return f"Python {kind}"
