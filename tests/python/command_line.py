"""What the tests of `layerwatt run` and `layerwatt devices` share."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(shutil.which("layerwatt") or Path(sys.executable).with_name("layerwatt"))


def environment(**extra):
    """This process's, as if no sudo had started the tests."""
    return {k: v for k, v in os.environ.items() if not k.startswith("SUDO_")} | extra


def layerwatt(*words, env=None, before=(), **options):
    return subprocess.run(
        [*map(str, before), PROGRAM, *map(str, words)],
        capture_output=True,
        text=True,
        timeout=120,
        env=environment(**(env or {})),
        **options,
    )


def report_of(path):
    return json.loads(layerwatt("report", "--format", "json", "--", path, check=True).stdout)


def flat(text):
    return " ".join(text.split())


def with_nvml(folder, setup, visible="0"):
    """The variables by which a process finds the stand-in where it looks for NVML."""
    library = PROGRAM.parent.parent / "stand_ins/nvml.so"
    if not library.exists():
        pytest.skip("The stand-in for NVML is installed only by a build with the C++ tests.")
    (folder / "libnvidia-ml.so.1").symlink_to(library)
    return {"LD_LIBRARY_PATH": str(folder), "NVML_STAND_IN": setup, "CUDA_VISIBLE_DEVICES": visible}
