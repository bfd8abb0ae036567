"""The check that includes point one way."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("file", "header", "is_fine"),
    [
        ("src/results/new.hpp", '"schema/run.hpp"', True),
        ("src/schema/new.hpp", '"energy/fit.hpp"', False),
        ("src/report/new.cpp", '"energy/fit.hpp"', False),
        ("src/record/new.cpp", '"schema/../sensors/rapl/perf.hpp"', False),
        ("src/count/new.cpp", "<torch/torch.h>", False),
        ("src/session/new.cpp", "<layerwatt/layerwatt.hpp>", False),
        ("include/layerwatt/new.hpp", '"schema/run.hpp"', False),
        ("python/bindings/new.cpp", '"cli/job.hpp"', False),
    ],
)
def test_an_include_against_the_stream_is_named(tmp_path, file, header, is_fine):
    for part in ("src/CMakeLists.txt", "cmake/Package.cmake", "python/CMakeLists.txt", file):
        (tmp_path / part).parent.mkdir(parents=True, exist_ok=True)
        if part != file:
            shutil.copy(ROOT / part, tmp_path / part)
    (tmp_path / file).write_text(f"#include {header}\n")
    command = [sys.executable, ROOT / "scripts/check_includes.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode == 0, file in done.stderr) == (is_fine, not is_fine), done.stderr
