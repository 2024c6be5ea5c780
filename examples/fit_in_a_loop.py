"""Keras 2's `fit` leaves a copy of a NumPy input in a reference cycle at each call. Try --fixed."""

import gc
import sys

import numpy as np

try:
    import tf_keras as keras
except ImportError:  # up to TensorFlow 2.15, this is Keras 2
    from tensorflow import keras

x = np.random.default_rng(0).random((1024, 10, 300), dtype="float32")
y = x.mean(axis=(1, 2))

model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.LSTM(8), keras.layers.Dense(1)])
model.compile("adam", "mse")

for _ in range(20):
    history = model.fit(x, y, batch_size=256, verbose=0)
    if "--fixed" in sys.argv:
        gc.collect()
print(f"loss {history.history['loss'][-1]:.4f}")
