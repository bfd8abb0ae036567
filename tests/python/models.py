"""Real architectures, each as a function that builds it and one that gives a loss."""

import pytest
import torch
import torchvision
from torch import nn


def vision(name):
    def step(model):
        return nn.functional.cross_entropy(model(torch.randn(2, 3, 32, 32)), torch.tensor([1, 2]))

    return lambda: torchvision.models.get_model(name, num_classes=4), step


def language(kind):
    def build():
        transformers = pytest.importorskip("transformers")
        if kind == "gpt2":
            config = transformers.GPT2Config(n_layer=3, n_embd=32, n_head=2, vocab_size=99)
            return transformers.GPT2LMHeadModel(config)
        config = transformers.BertConfig(
            num_hidden_layers=2, hidden_size=24, intermediate_size=32, vocab_size=99
        )
        return transformers.BertForMaskedLM(config)

    def step(model):
        tokens = torch.randint(99, (2, 8))
        return model(input_ids=tokens, labels=tokens)["loss"]

    return build, step


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4)

    def forward(self, x):
        return self.lstm(nn.utils.rnn.pack_padded_sequence(x, [5, 3]))[0]


MODELS = {
    "resnet18": vision("resnet18"),
    "vgg11": vision("vgg11"),
    "densenet121": vision("densenet121"),
    "gpt2": language("gpt2"),
    "bert": language("bert"),
    "packed": (Packed, lambda model: model(torch.randn(5, 2, 3)).data.sum()),
}
