"""A list keeps a 1 MiB output of every step, when only its mean is wanted. Try --fixed."""

import sys

import tensorflow as tf

weights = tf.Variable(tf.random.normal((256, 512)))


@tf.function
def embed(batch):
    return tf.tanh(batch @ weights, name="embedding")


def main():
    history = []
    for _ in range(100):
        embedding = embed(tf.random.normal((512, 256)))
        history.append(float(tf.reduce_mean(embedding)) if "--fixed" in sys.argv else embedding)
    print(f"{len(history)} steps")


main()
