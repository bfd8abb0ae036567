"""An ordinary Keras script, for any backend. After training, it counts some models too."""

import json
import random
import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers


def cnn():
    return keras.Sequential(
        [
            keras.Input((12, 12, 3)),
            layers.Conv2D(8, 3, padding="same", activation="relu", name="stem"),
            layers.BatchNormalization(name="norm"),
            layers.DepthwiseConv2D(3, strides=2, name="depthwise"),
            layers.Flatten(name="flat"),
            layers.Dropout(0.1, name="drop"),
            layers.Dense(4, name="head"),
        ],
        name="cnn",
    )


def attention():
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Embedding(50, 16, name="embed")(tokens)
    x = layers.MultiHeadAttention(2, 8, name="attend")(x, x)
    twice = layers.Dense(16, name="mix")  # TensorFlow calls its second scope "mix_1".
    x = layers.Dense(6, name="mix_1")(twice(twice(x)))
    return keras.Model(tokens, layers.LSTM(5, name="read")(x), name="reader")


def random_layer(rng):
    """A layer, the shape of its input, and its MACs."""
    batch, side, groups = rng.randint(1, 3), rng.randint(5, 9), rng.choice([1, 2])
    into, out, kernel, stride = (
        2 * rng.randint(1, 3),
        2 * rng.randint(1, 3),
        *rng.sample([1, 2, 3], 2),
    )
    after, rank = (side - kernel) // stride + 1, rng.randint(1, 3)
    shape = (batch, *[side] * rank, into)
    kind = rng.choice(["Conv{}D", "Conv{}DTranspose", "Dense"])
    if kind == "Dense":
        return layers.Dense(out), shape, batch * side**rank * into * out
    make, each = getattr(layers, kind.format(rank)), batch * kernel**rank * into * out
    if kind.endswith("Transpose"):
        return make(out, kernel, stride), shape, each * side**rank
    return make(out, kernel, stride, groups=groups), shape, each * after**rank // groups


def count_models():
    import layerwatt

    def state():
        return [np.array(keras.ops.convert_to_numpy(one)).tolist() for one in model.variables]

    before = state()
    images = np.ones((2, 12, 12, 3), "float32")
    results = {
        "cnn": layerwatt.count(model, (images,), {"training": True}, backward=True).to_dict(),
        "attention": layerwatt.count(attention(), input_size=(3, 7), backward=True).to_dict(),
        "random": [],
    }
    results["unchanged"] = state() == before
    rng = random.Random(17)
    for layer, shape, macs in (random_layer(rng) for _ in range(12)):
        layer.build(shape)
        results["random"].append([layerwatt.count(layer, input_size=shape).macs, macs])
    try:
        layerwatt.count(layers.Dense(2), input_size=(1, 2))
    except ValueError as error:
        results["unbuilt"] = str(error)
    return results


model = cnn()
model.compile("adam", "mse")
model.fit(np.ones((44, 12, 12, 3), "float32"), np.ones((44, 4), "float32"), 8, verbose=0)
Path(sys.argv[1]).write_text(json.dumps(count_models()))
