"""A layer that shuffles each example's features. It does not leak.

With --leaky-plugin each batch also loses 256 KiB to malloc, standing in for a GPU plug-in that leaks.
"""

import ctypes
import ctypes.util
import sys

import numpy as np
import tensorflow as tf
from tensorflow import keras

LEAKED_BYTES = 256 * 1024


class Shuffle(keras.layers.Layer):
    def call(self, inputs):
        order = tf.argsort(tf.random.uniform(tf.shape(inputs)[:2]), axis=1)
        return tf.gather_nd(inputs, order[..., None], batch_dims=1)


class LeakyPlugin(keras.callbacks.Callback):
    malloc = ctypes.CDLL(ctypes.util.find_library("c") or "msvcrt").malloc
    malloc.restype = ctypes.c_void_p

    def on_train_batch_end(self, batch, logs=None):
        ctypes.memset(self.malloc(LEAKED_BYTES), 1, LEAKED_BYTES)


x = np.random.default_rng(0).random((1000, 100, 8), dtype="float32")
model = keras.Sequential([keras.Input(x.shape[1:]), Shuffle(), keras.layers.Flatten(), keras.layers.Dense(1)])
model.compile("adam", "mse")
callbacks = [LeakyPlugin()] if "--leaky-plugin" in sys.argv else []
history = model.fit(x, x.mean(axis=(1, 2)), batch_size=50, epochs=15, callbacks=callbacks, verbose=0)
print(f"loss {history.history['loss'][-1]:.3f}")
