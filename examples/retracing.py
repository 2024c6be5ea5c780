"""A new Python float at each call makes `tf.function` build, and keep, a new graph. Try --fixed."""

import sys

import tensorflow as tf

weights = tf.Variable(tf.random.normal((64, 64)))


@tf.function
def train_step(batch, rate):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(tf.tanh(batch @ weights)))
    weights.assign_sub(rate * tape.gradient(loss, weights))
    return loss


batch = tf.ones((32, 64))
for step in range(60):
    rate = 0.1 * 0.99**step
    loss = train_step(batch, tf.constant(rate) if "--fixed" in sys.argv else rate)
print(f"loss {loss:.1f}")
