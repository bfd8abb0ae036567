"""Trains under the profiler on a simulated GPU, and prints the report beside the truth.

It needs a process of its own, with the stand-ins for CUDA's driver and NVML on the library path.
Torch computes on the CPU, and is only made to say that its tensors are on the device.
"""

import ctypes
import json
import random
import sys
import time
from collections import Counter

import torch
from torch import nn

import layerwatt
from layerwatt._torch import compat
from layerwatt._torch.capture import cuda, instrumentation

torch.ones(1, requires_grad=True).sum().backward()  # Autograd looks for real devices only once.
driver, nvml = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvidia-ml.so.1")
driver.cuda_stand_in_launch.argtypes = [ctypes.c_int, ctypes.c_size_t, ctypes.c_int64]
driver.cuda_stand_in_launch.restype = ctypes.c_int64
nvml.nvml_stand_in_set_watts.argtypes = [ctypes.c_uint, ctypes.c_int64, ctypes.c_double]

GPU = 1
memory = {"current": 0, "peak": 0}
instrumentation.has_cuda = torch.cuda.is_initialized = lambda: True
cuda.device_of = lambda _: GPU
compat.raw_stream = lambda _: 0
torch.cuda.memory_stats_as_nested_dict = lambda _: {"allocated_bytes": {"all": memory}}

seconds, joules = Counter(), Counter()
random.seed(1)


def launch(key, watts):
    length = random.uniform(0.005, 0.045)
    start = driver.cuda_stand_in_launch(GPU, 0, int(length * 1e9))
    nvml.nvml_stand_in_set_watts(GPU, start, watts)
    seconds[key] += length
    joules[key] += watts * length


class Kernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, name, watts):
        ctx.name, ctx.watts = name, watts
        launch(f"{name} forward", watts)
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        launch(f"{ctx.name} backward", ctx.watts + 40)
        return grad, None, None


class Burner(nn.Module):
    def __init__(self, name, watts, scratch):
        super().__init__()
        self.name, self.watts, self.scratch = name, watts, scratch

    def forward(self, x):
        memory["peak"] = max(memory["peak"], self.scratch)
        return Kernels.apply(x, self.name, self.watts)


model = nn.Sequential(Burner("0", 300, 1000), Burner("1", 100, 5000))
with layerwatt.profile(model, path=sys.argv[1], count=False) as run:
    for _ in range(20):
        launch("backlog", 50)
    for _ in range(50):
        model(torch.ones(1, requires_grad=True)).sum().backward()
    ahead = driver.cuda_stand_in_launch(GPU, 0, 0) - time.monotonic_ns()
report = run.report()
passes = sum(one["joules"] for one in report.passes("0"))
truth = {"seconds": seconds, "joules": joules, "ahead": ahead / 1e9, "passes": passes}
print(json.dumps({"report": report.to_dict(), "truth": truth}))
