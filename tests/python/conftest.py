import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def sysfs(tmp_path_factory, monkeypatch):
    """An empty stand-in for /sys, so that no test depends on the machine's own sensors."""
    root = tmp_path_factory.mktemp("sys")
    monkeypatch.setenv("LAYERWATT_SYSFS", str(root))
    torch.manual_seed(0)
    return root
