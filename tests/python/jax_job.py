"""Trains a small Flax model in real JAX, and stores the reports. It is run as a program."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
from flax import linen as nn

import layerwatt
import layerwatt.jax as lw

folder = Path(sys.argv[1])
results = {}


class Block(nn.Module):
    @nn.compact
    def mix(self, x):
        return nn.relu(nn.Dense(256)(x))


class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(8, (3, 3), 2, name="stem")(x))
        return nn.Dense(4, name="head")(Block(name="block").mix(x.reshape(len(x), -1)))


model, images = Net(), np.ones((64, 16, 16, 3), "float32")
shapes = jax.eval_shape(model.init, jax.random.key(0), images)
variables = jax.tree.map(lambda one: np.full(one.shape, 0.01, "float32"), shapes)


@jax.jit
def step(variables, x):
    gradients = jax.grad(lambda one: (model.apply(one, x) ** 2).mean())(variables)
    with jax.named_scope("optimizer"):
        return jax.tree.map(lambda weight, slope: weight - 1e-3 * slope, variables, gradients)


def refusal(action):
    try:
        action()
    except (RuntimeError, TypeError) as error:
        return str(error)


variables = step(variables, images)
with lw.profile(folder / "train", variables) as run:
    for _ in range(6):
        variables = step(variables, images)
    results["twice"] = refusal(lambda: lw.start(folder / "other"))
results["train"] = run.report().to_dict()
results["loaded"] = layerwatt.load(folder / "train").to_dict()

lw.start(folder / "bare", model)
step(variables, images)
results["bare"] = lw.stop().to_dict()
results["unopened"] = refusal(lw.stop)
results["wrong"] = refusal(lambda: lw.profile(folder / "other", step))
with jax.profiler.trace(folder / "theirs"):
    results["busy"] = refusal(lambda: lw.start(folder / "other"))
(folder / "results.json").write_text(json.dumps(results))
