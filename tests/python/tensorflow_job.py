"""Trains in real TensorFlow in several ways, and prints the reports. It is run as a program."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

import layerwatt
import layerwatt.tensorflow as lw

PAUSE = 0.04
keras = tf.keras
folder = Path(sys.argv[1])
batch = np.ones((512, 768), "float32"), np.ones((512, 8), "float32")
results = {}


def data(pause):
    def wait():
        time.sleep(pause)
        return True

    def load(_):
        with tf.control_dependencies([tf.numpy_function(wait, [], tf.bool)] if pause else []):
            return tf.identity(batch[0]), tf.identity(batch[1])

    options = tf.data.Options()
    options.autotune.enabled = False  # It would hide the sleep behind the step.
    options.experimental_optimization.inject_prefetch = False
    steps = tf.data.Dataset.range(6).map(load).with_options(options)
    return steps if pause else steps.prefetch(2)


layers = [keras.layers.Dense(768, "relu", name="wide"), keras.layers.Dense(8, name="head")]
model = keras.Sequential([keras.Input((768,)), *layers], name="net")
model.compile(keras.optimizers.SGD(1e-6), "mse")


@tf.function
def train_step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - y) ** 2)
    model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


def loop(batches, step=train_step):
    """The share of the time that a stopwatch finds in fetching."""
    fetching, start = 0, time.perf_counter()
    for _ in range(6):
        before = time.perf_counter()
        x, y = next(batches)
        fetching += time.perf_counter() - before
        step(x, y)
    return fetching / (time.perf_counter() - start)


def refusal(action):
    try:
        action()
    except (RuntimeError, ValueError) as error:
        return str(error)


train_step(*batch)
batches = iter(data(PAUSE))
lw.start(folder / "slow")
results["stopwatch"] = loop(batches)
results["twice"] = refusal(lambda: lw.start(folder / "other"))
results["slow"] = lw.stop().to_dict()
results["loaded"] = layerwatt.load(folder / "slow").to_dict()
results["unopened"] = refusal(lw.stop)

batches = iter(data(0))
with lw.profile(folder / "fast", model) as run:
    loop(batches)
results["fast"] = run.report().to_dict()

batches = iter(data(0))
with lw.profile(folder / "eager") as run:
    loop(batches, train_step.python_function)
results["eager"] = run.report().to_dict()

callback = lw.Callback(folder / "fit", steps=9)
for name, pause in ("slow fit", PAUSE), ("fast fit", 0):
    model.fit(data(pause), epochs=2, verbose=0, callbacks=[callback])
    results[name] = callback.report().to_dict()

tf.profiler.experimental.start(str(folder / "theirs"))
model.fit(data(0), verbose=0, callbacks=[lw.Callback(folder / "beside")])
results["busy"] = refusal(lambda: lw.start(folder / "other"))
tf.profiler.experimental.stop()
results["theirs"] = layerwatt.load(folder / "theirs").to_dict()
(folder / "results.json").write_text(json.dumps(results))
