"""Every name, argument, flag and key that a release had is still there. More may be added.

test_golden.py checks the keys of reports and comparisons, and tests/cpp/released_api_test.cpp the
C++ header that needs no LibTorch.
"""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import released_api
from golden import RELEASES, differences
from released_api import describe_class, describe_function

ROOT = Path(__file__).parents[2]
APIS = {path.parent.name: json.loads(path.read_text()) for path in RELEASES.glob("*/api.json")}
FRAMEWORKS = ("lightning", "tensorflow", "transformers")


def each(part):
    found = [(release, key) for release in sorted(APIS) for key in APIS[release][part]]
    assert found
    return pytest.mark.parametrize(("release", "key"), found)


def assert_kept(released, today):
    assert list(differences(released, today)) == []


@each("modules")
def test_a_module_keeps_its_names_and_arguments(release, key):
    last = key.removeprefix("layerwatt.")
    if last in FRAMEWORKS and not importlib.util.find_spec(last):
        pytest.skip(f"{last} is not installed.")
    if last == "tensorflow":  # It stays out of the process that runs torch's tests.
        script = [sys.executable, released_api.__file__, key]
        today = json.loads(subprocess.check_output(script, timeout=240))
    else:
        today = released_api.describe_module(key)
    assert_kept(APIS[release]["modules"][key], today)


@each("help")
def test_a_command_s_help_keeps_its_flags(release, key):
    assert_kept(APIS[release]["help"][key], released_api.flags_in_help(key))


@each("options")
def test_a_command_s_options_still_take_effect(release, key, monkeypatch):
    monkeypatch.chdir(RELEASES / release)
    released = APIS[release]["options"][key]
    today = {one: released_api.describe_options(key.split(), one.split()) for one in released}
    assert_kept(released, today)


def test_live_results_keep_their_keys():
    today = released_api.describe_live_results()
    for api in APIS.values():
        assert_kept(api["keys"], today)


def test_the_libtorch_header_keeps_its_names():
    headers = Path(torch.__file__).parent / "include"
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", "-I", ROOT / "include"]
    system = ["-isystem", headers, "-isystem", headers / "torch/csrc/api/include"]
    source = ROOT / "tests/release/libtorch_names.cpp"
    done = subprocess.run([*compiler, *system, source], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("today", "is_kept"),
    [
        (lambda a, b=1, *, c=2: 0, True),
        (lambda a, b=1, new=0, *, newer=0, c=2, **more: 0, True),
        (lambda a, b=1: 0, False),
        (lambda a, renamed=1, *, c=2: 0, False),
        (lambda a, b=1.0, *, c=2: 0, False),
        (lambda a, b, *, c=2: 0, False),
        (lambda a, new=0, b=1, *, c=2: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, /, b=1, *, c=2: 0, False),
        (lambda a, b=1, *, c=2, new: 0, False),
    ],
)
def test_only_an_optional_argument_may_be_added(today, is_kept):
    released = describe_function(lambda a, b=1, *, c=2: 0)
    assert (not list(differences(released, describe_function(today)))) == is_kept


def test_a_class_may_gain_members_and_lose_none():
    class Less:
        def __init__(self):
            self.kept = self._private = 0

    class More(Less):
        def method(self):
            self.added = 0

    less, more = describe_class(Less), describe_class(More)
    assert set(less["members"]) == {"__init__", "kept"}
    assert_kept(less, more)
    assert [one.where for one in differences(more, less)] == ["members/added", "members/method"]
