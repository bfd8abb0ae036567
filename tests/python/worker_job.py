"""Trains with a layer on a made-up device, whose nodes autograd runs on a worker of its own.

It needs a process of its own, since the device cannot be taken away again.
"""

import json
import sys
import threading
import time

import torch
from torch import nn

import layerwatt

torch.utils.backend_registration._setup_privateuseone_for_python_backend("remote")
threads = set()


def on_device():
    return torch._C._acc.create_empty_tensor((1, 4), torch.float32)


class Send(torch.autograd.Function):
    """Its result is on the device, so its node runs on the device's worker."""

    @staticmethod
    def forward(ctx, x):
        return on_device()

    @staticmethod
    def backward(ctx, grad):
        threads.add(threading.get_ident())
        time.sleep(0.05)
        return torch.ones(1, 4) @ torch.ones(4, 4)


class Fetch(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.ones(1, 4)

    @staticmethod
    def backward(ctx, grad):
        threads.add(threading.get_ident())
        return on_device()


class Remote(nn.Module):
    def forward(self, x):
        return Fetch.apply(Send.apply(x))


model = nn.Sequential(nn.Linear(4, 4), Remote())
with layerwatt.profile(model, *sys.argv[1:]) as run:
    for _ in range(3):
        model(torch.ones(1, 4)).sum().backward()
print(json.dumps([len(threads), run.report().to_dict()["layers"]]))
