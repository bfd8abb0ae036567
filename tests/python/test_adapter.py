"""Building the adapter at first use, and going on without it."""

import json
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import command_line
from layerwatt._torch import adapter_build
from support import run_python

JOB = """
    import json, torch, layerwatt
    model = torch.nn.Sequential(torch.nn.Linear(4, 8))
    with layerwatt.profile(model) as run:
        model(torch.ones(1, 4)).sum().backward()
    print(json.dumps(run.report().to_dict()))
"""


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Sets up an empty cache, and a compiler that logs its calls and runs the lines given.

    To save the time of a build, `$REAL` is an adapter that it can copy to `$output`.
    """
    monkeypatch.setenv("REAL", str(adapter_build.build()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script, log = tmp_path / "compiler", tmp_path / "calls"
    log.touch()

    def set_up(lines='cp "$REAL" "$output"'):
        script.write_text(
            f'#!/bin/sh\necho "$LAYERWATT_RUN" >>{shlex.quote(str(log))}\n'
            f'while [ "$1" != -o ]; do shift; done\noutput=$2\n{lines}\n'
        )
        script.chmod(0o755)
        monkeypatch.setenv("CXX", str(script))
        return lambda: log.read_text().splitlines()

    return set_up


def profile_job(**environment):
    done = run_python(JOB, **environment)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert [(row["calls"], row["joules"] > 0) for row in report["layers"]] == [(1, True)] * 4
    assert report["layers"][0]["parameter_bytes"] == 160
    return report["layers"][0]["macs"], [one for one in report["warnings"] if "MACs" in one]


def test_processes_that_start_together_build_once(compiler):
    calls = compiler('sleep 1; cp "$REAL" "$output"')
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: profile_job(), range(3))) == [(32, [])] * 3
    assert len(calls()) == 1


def test_a_damaged_file_in_the_cache_is_built_again(compiler):
    calls = compiler()
    file = adapter_build.build()
    file.write_bytes(file.read_bytes()[:5000])
    assert adapter_build.build().read_bytes() == Path(os.environ["REAL"]).read_bytes()
    assert len(calls()) == 2


def test_a_home_that_cannot_be_written_to_is_no_obstacle(compiler):
    compiler()
    assert profile_job(XDG_CACHE_HOME=os.devnull) == (32, [])


@pytest.mark.parametrize(
    ("lines", "remedy"),
    [
        (None, "Install g++"),
        ("echo 'no member named x'; exit 1", "Set CXX to another compiler"),
        ('echo nonsense >"$output"', "to build it again"),
    ],
)
def test_without_an_adapter_only_the_counts_are_lost(compiler, monkeypatch, lines, remedy):
    compiler(lines)
    if lines is None:
        monkeypatch.setenv("CXX", "no-such-compiler")
    macs, (warning,) = profile_job()
    assert macs is None
    assert remedy in warning


def test_a_failed_build_is_logged_and_not_repeated_at_once(compiler, tmp_path):
    calls = compiler("echo 'no member named x'; exit 1")
    for _ in range(2):
        with pytest.raises(adapter_build.BuildError, match=r"\.log"):
            adapter_build.build()
    assert len(calls()) == 1
    assert [file.read_text() for file in tmp_path.rglob("*.log")] == ["no member named x\n"]


@pytest.mark.parametrize(("options", "macs"), [((), 32), (("--no-count",), None)])
def test_the_run_command_builds_before_it_measures(compiler, tmp_path, options, macs):
    calls = compiler()
    script = "import torch; torch.nn.Linear(4, 8)(torch.ones(4))"
    words = ["-o", tmp_path / "run", *options, sys.executable, "-c", script]
    command_line.layerwatt("run", *words, check=True)
    assert calls() == [""]
    assert command_line.report_of(tmp_path / "run")["layers"][0]["macs"] == macs
