import contextlib
import signal
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

import layerwatt

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

# A shell starts background jobs with SIGINT ignored, and the tests' children would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def sysfs(tmp_path_factory, monkeypatch):
    """An empty stand-in for /sys, so that no test depends on the machine's own sensors."""
    root = tmp_path_factory.mktemp("sys")
    monkeypatch.setenv("LAYERWATT_SYSFS", str(root))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("COLUMNS", "100")
    torch.manual_seed(0)
    return root


@pytest.fixture
def ga(tmp_path, monkeypatch):
    """A `GA` that works in an empty folder, and is detached afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    made = layerwatt.GA()
    yield made
    with contextlib.suppress(RuntimeError):
        made.detach_model()
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
