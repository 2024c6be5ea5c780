"""A list keeps a 1 MiB NumPy array of every step, where no TensorFlow profile can see it. Try --fixed."""

import sys
from collections import deque

import numpy as np
import tensorflow as tf

weights = tf.Variable(tf.random.normal((256, 256)))


@tf.function
def predict(batch):
    return tf.sigmoid(batch @ weights)


errors = deque(maxlen=4) if "--fixed" in sys.argv else []
targets = np.ones((512, 256))
for _ in range(100):
    error = targets - predict(tf.random.normal((512, 256))).numpy()
    errors.append(error)
print(f"last error {errors[-1].mean():.1f}")
