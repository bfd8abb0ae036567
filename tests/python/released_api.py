"""Describes the public interface of the layerwatt on the path, as JSON.

Whatever may grow is a mapping, so `golden.differences` passes additions and finds all else. Run
with a module's name, it prints that module's description.
"""

import dataclasses
import dis
import importlib
import inspect
import itertools
import json
import re
import sys
import tempfile
from pathlib import Path

import layerwatt
from command_line import layerwatt as run_program

# Users get these from a function. Their constructors take private objects.
_MADE_BY_THE_PACKAGE = {"Benchmark", "Cost", "Counts", "Profile", "Region", "Report", "Run"}
_PROTOCOLS = {"__init__", "__call__", "__enter__", "__exit__", "__repr__", "_repr_html_"}


def describe_function(function):
    """A new argument must be optional, and must not move a positional one."""
    arguments, required = {}, []
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        is_variadic = one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        words = [one.kind.description]
        if one.kind < one.KEYWORD_ONLY:
            words.append(f"at {position}")
        if one.default is not one.empty:
            words.append(f"= {one.default!r}")
        elif not is_variadic:
            required.append(one.name)
        arguments[one.kind.description if is_variadic else one.name] = " ".join(words)
    return {"arguments": arguments, "required": sorted(required)}


def _attributes_set_by(function):
    steps = dis.get_instructions(inspect.unwrap(function))
    for before, step in itertools.pairwise(steps):
        # From Python 3.13, one instruction may load both the value and `self`.
        loaded = before.argval if isinstance(before.argval, tuple) else (before.argval,)
        if step.opname == "STORE_ATTR" and loaded[-1:] == ("self",):
            yield step.argval


def describe_class(cls):
    """Its own members and those from the package's bases. A property is an attribute."""
    own = [one for one in cls.__mro__ if one.__module__ == cls.__module__ or _is_ours(one)]
    members = {}
    for name, value in (item for one in reversed(own) for item in vars(one).items()):
        if inspect.isfunction(value):
            members |= dict.fromkeys(_attributes_set_by(value), "attribute")
        is_method = inspect.isfunction(value) or isinstance(value, (classmethod, staticmethod))
        members[name] = describe_function(getattr(cls, name)) if is_method else "attribute"
    if dataclasses.is_dataclass(cls):
        members |= {field.name: "attribute" for field in dataclasses.fields(cls)}
    if cls.__name__ in _MADE_BY_THE_PACKAGE:
        members.pop("__init__", None)
    bases = {base.__name__ for one in own for base in one.__bases__ if base not in own}
    return {
        "bases": dict.fromkeys(sorted(bases - {"object"}), True),
        "members": {
            name: members[name]
            for name in sorted(members)
            if not name.startswith("_") or name in _PROTOCOLS
        },
    }


def _is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "layerwatt"


def _describe(value):
    if inspect.isclass(value):
        return describe_class(value)
    return describe_function(value) if callable(value) else type(value).__name__


def describe_module(name):
    """What `__all__` lists or, without one, the public classes and functions defined there."""
    module = importlib.import_module(name)
    defined = [key for key, one in vars(module).items() if getattr(one, "__module__", "") == name]
    names = getattr(module, "__all__", [key for key in defined if not key.startswith("_")])
    found = {key: _describe(getattr(module, key)) for key in sorted(names)}
    if module is layerwatt:
        found["__version__"] = _describe(layerwatt.__version__)
        found["region()"] = describe_class(type(layerwatt.region("any")))
    return found


def public_modules():
    package = Path(layerwatt.__file__).parent
    for path in sorted(package.rglob("*.py")):
        parts = path.relative_to(package.parent).with_suffix("").parts
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        if not any(part.startswith("_") for part in parts):
            yield ".".join(parts)


def flags_in_help(command):
    text = run_program(command, "--help", check=True).stdout
    lines = re.findall(r"^  (-[-\w]+)(?:, (-[-\w]+))?", text, re.MULTILINE)
    return dict.fromkeys((flag for line in lines for flag in line if flag), True)


def describe_options(command, options):
    """What `options` do, put after the command's name. They may name the new path OUTPUT."""

    def run(words):
        with tempfile.TemporaryDirectory() as folder:
            # The inputs are linked into a new folder, since `run` writes into the current one.
            for path in Path.cwd().iterdir():
                Path(folder, path.name).symlink_to(path)
            done = run_program(*words, env={"LC_ALL": "C.UTF-8", "TERM": "xterm"}, cwd=folder)
            return done.returncode, done.stdout, Path(folder, "OUTPUT").exists()

    status, stdout, wrote = run([*command[:1], *options, *command[1:]])
    return {"status": status, "changes_stdout": stdout != run(command)[1], "writes_output": wrote}


def keys_of(value):
    """The tree of keys, in which a list has the keys of all its items."""
    if isinstance(value, list):
        return {key: inner for item in value for key, inner in keys_of(item).items()}
    return {key: keys_of(inner) for key, inner in value.items()} if isinstance(value, dict) else {}


def describe_live_results():
    """The keys of results that no stored input can give. The golden files have all the others."""
    import torch

    model, args = torch.nn.Sequential(torch.nn.Linear(2, 2)), (torch.ones(1, 2),)
    with layerwatt.profile(model) as run:
        model(*args).sum().backward()
    frame = run.report().to_pandas()
    results = {
        "count": layerwatt.count(model, args, backward=True).to_dict(),
        "benchmark": layerwatt.benchmark(model, args, "cpu", max_seconds=0.02).to_dict(),
        "isolate": layerwatt.isolate(model, args, max_seconds=0.02).to_dict()["isolation"],
        "tta.cost": layerwatt.tta.cost(model, args[0], [torch.neg], n_run=2).to_dict(),
        "Report.passes": run.report().passes(),
        "Report.to_pandas": {"columns": dict.fromkeys(frame), "attrs": dict.fromkeys(frame.attrs)},
    }
    ga = layerwatt.GA()
    ga.attach_model(model)
    try:
        model(*args).sum().backward()
        for name in ("get_full_measurements", "get_mean_measurements", "get_sum_measurements"):
            results[f"GA.{name}"] = getattr(ga, name)()
        results["GA.to_pandas"] = dict.fromkeys(map(str, ga.to_pandas()))
    finally:
        ga.detach_model()
    return keys_of(results)


if __name__ == "__main__":
    print(json.dumps(describe_module(sys.argv[1])))
