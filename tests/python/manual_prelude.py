"""The names and files that the manual's examples take for granted, as small as they can be.

TensorFlow's examples import this module in a process of their own, so torch is imported late.
"""

import contextlib
import gzip
import re
import shutil
from pathlib import Path

import layerwatt

STORED_RUN = Path(__file__).parents[1] / "data/format-1.lw"
# Commands that are not ours only start their program. Those that would change the machine fail.
COMMANDS = r"""
srun() { "$@"; }
refuse() { echo "Mark this example with <!-- not run: REASON -->." >&2; return 1; }
sudo() { refuse; }; make() { refuse; }; pip() { refuse; }
"""


def _torch_names():
    import torch
    from torch import nn

    class FourierMixer(nn.Module):
        def forward(self, x):
            return torch.fft.fft(x).real

    pool = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    model = nn.Sequential(nn.Conv2d(3, 4, 3), *pool, FourierMixer(), nn.Linear(4, 2))
    x, criterion = torch.randn(2, 3, 8, 8), nn.CrossEntropyLoss()
    batches = [(x, torch.tensor([0, 1]))] * 16
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def train_on(batch):
        optimizer.zero_grad()
        criterion(model(batch[0]), batch[1]).backward()
        optimizer.step()

    def train():
        for batch in batches:
            train_on(batch)

    def evaluate(model):
        model(x)

    return locals()


def _lightning_names():
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            self.trainer.should_stop = True
            return self.net(batch).sum()

        def validation_step(self, batch):
            self.net(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    training = validation = torch.utils.data.DataLoader(torch.ones(2, 4))
    model = Model()
    return locals()


def _transformers_names():
    import torch
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=9, n_positions=64)
    model, tokens = transformers.GPT2LMHeadModel(config), torch.arange(4)
    arguments = transformers.TrainingArguments("out", report_to="none", save_strategy="no")
    data, prompts = [{"input_ids": tokens, "labels": tokens}], {"input_ids": tokens[None]}
    return locals()


def _tensorflow_names():
    import tensorflow as tf

    model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(2)])
    model.compile("sgd", "mse")
    dataset = tf.data.Dataset.from_tensors((tf.ones((2, 4)), tf.ones((2, 2)))).repeat(12)

    @tf.function
    def train_step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2)
        model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)

    return locals()


def run_example(code, label):
    """Runs a block of Python with the names of the framework that it mentions."""
    if "tensorflow" in code:
        names = _tensorflow_names()
    elif "lightning" in code:
        names = _lightning_names()
    elif re.search(r"transformers|\.generate\(", code):
        names = _transformers_names()
    else:
        names = _torch_names()
    names["layerwatt"] = layerwatt
    with contextlib.ExitStack() as stack:
        if re.search(r"(?<![\"'])\brun\.", code) and not re.search(r"as run\b|\brun =", code):
            names["run"] = stack.enter_context(layerwatt.profile(names["model"]))
        try:
            exec(compile(code, label, "exec"), names)
        finally:
            for value in names.values():
                if isinstance(value, layerwatt.GA):
                    value.detach_model()


def make_inputs(command):
    """Writes the runs, traces, logs and scripts that a shell command reads."""
    from traces import kineto, launch, mark, module, op

    events = []
    for step in range(4):
        at = 10**9 + step * 10_000
        events += [mark(f"ProfilerStep#{step}", at, 10_000), module("Linear_0", at + 10, 100)]
        events += [op("aten::mm", at + 20, 50), *launch("gemm", at + 30, at + 100, 8000)]
    trace = kineto(events)
    # Seconds on the trace's clock, and watts.
    power = "t_s,power_w\n" + "".join(f"{999.99 + ms / 1000:.3f},200\n" for ms in range(60))

    for word in re.sub(r"-o \S+|#.*", "", command).split():
        path = Path(word)
        if word.endswith(".lw"):
            shutil.copytree(STORED_RUN, path)
        elif word.endswith("/"):
            path.mkdir()
            (path / "host.pt.trace.json").write_bytes(trace)
        elif word.endswith((".json", ".json.gz")):
            path.write_bytes(gzip.compress(trace) if path.suffix == ".gz" else trace)
        elif word.endswith(".csv"):
            path.write_text(power)
        elif word.endswith(".py"):
            path.write_text("print('trained')\n")
    # `layerwatt run` looks for this one on the PATH. test_ranks.py runs the real one.
    Path("torchrun").write_text('#!/bin/sh\nfor script; do :; done\nexec python "$script"\n')
    Path("torchrun").chmod(0o755)
