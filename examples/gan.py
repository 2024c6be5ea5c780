"""A Conv2D generator and a Dense discriminator. Nothing is wrong: see what each layer and line holds."""

import tensorflow as tf
from tensorflow import keras

SHAPE = (64, 64, 3)

generator = keras.Sequential(
    [
        keras.Input(SHAPE),
        keras.layers.Conv2D(8, 3, padding="same", activation="relu", name="widen"),
        keras.layers.Conv2D(3, 3, padding="same", activation="tanh", name="paint"),
    ],
    name="generator",
)
discriminator = keras.Sequential(
    [keras.Input(SHAPE), keras.layers.Flatten(name="flat"), keras.layers.Dense(1, name="judge")],
    name="discriminator",
)
optimizers = {generator: keras.optimizers.Adam(), discriminator: keras.optimizers.Adam()}


@tf.function
def train_step(real):
    with tf.GradientTape(persistent=True) as tape:
        fake = generator(tf.random.normal(real.shape))
        fake_score = discriminator(fake)
        real_score = discriminator(real)
        losses = {
            generator: tf.reduce_mean(tf.nn.softplus(-fake_score)),
            discriminator: tf.reduce_mean(tf.nn.softplus(fake_score) + tf.nn.softplus(-real_score)),
        }
    for model, loss in losses.items():
        weights = model.trainable_variables
        optimizers[model].apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
    return losses[generator]


images = tf.random.uniform((16, *SHAPE))
for _ in range(60):
    loss = train_step(images)
print(f"generator loss {loss:.3f}")
