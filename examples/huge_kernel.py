"""Initialising one 64 MiB kernel eagerly takes three times that, for a moment. Try --fixed."""

import sys

import tensorflow as tf
from tensorflow import keras


def glorot(shape, dtype=None):
    return tf.random.uniform(shape, -0.027, 0.027, dtype)


def glorot_in_a_graph(shape, dtype=None):
    tf.config.optimizer.set_experimental_options({"constant_folding": False})
    kernel = tf.function(lambda: glorot(shape, dtype))()
    tf.config.optimizer.set_experimental_options({"constant_folding": True})
    return kernel


initializer = glorot_in_a_graph if "--fixed" in sys.argv else glorot
model = keras.Sequential([keras.Input((4096,)), keras.layers.Dense(4096, kernel_initializer=initializer, name="wide")])

inputs = tf.ones((8, 4096))
for _ in range(30):
    outputs = model(inputs)
print(f"output shape {outputs.shape}")
