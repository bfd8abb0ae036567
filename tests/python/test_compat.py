"""A torch that lacks a private name, the patches, and the one module tree."""

import contextlib
import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import layerwatt
from layerwatt._torch import compat
from layerwatt._torch.module_tree import layer_tree
from layerwatt._torch.patching import Patch, Target
from support import mlp, rows_of, run_python

# A name is gone while layerwatt is imported afresh and attaches. It is put back before the job
# runs, since this torch, unlike one that had dropped the name, needs it itself.
WITHOUT_EACH_NAME = """
    import contextlib, json, pkgutil, re, sys
    from unittest import mock
    import torch
    from torch import nn
    import layerwatt
    from layerwatt._torch import compat, patching

    def job(profile):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
        optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
        with contextlib.ExitStack() as stack:
            run = profile(model, stack)
            for x in torch.utils.data.DataLoader(torch.randn(4, 4), 2):
                optimizer.zero_grad()
                nn.MSELoss()(model(x), x[:, :2]).backward()
                optimizer.step()
        return run, [one.tolist() for one in model.parameters()]

    @contextlib.contextmanager
    def without(name):
        resolve = pkgutil.resolve_name
        module, _, path = name.partition(":")
        above, _, last = path.rpartition(".")
        with contextlib.ExitStack() as undo:
            # Where it cannot be deleted, as from a C++ class, it is only hidden from the probe.
            with contextlib.suppress(AttributeError, KeyError, TypeError):
                owner = resolve(f"{module}:{above}")
                if last not in vars(owner):
                    owner = type(owner)
                stored = vars(owner)[last]
                delattr(owner, last)
                undo.callback(setattr, owner, last, stored)
            hidden = lambda asked: resolve("torch:no_such_name" if asked == name else asked)
            undo.enter_context(mock.patch("pkgutil.resolve_name", hidden))
            yield

    _, expected = job(lambda *_: None)
    targets = [one.value for one in patching.Target if one.exists()]
    names = [*compat.PROBES, *(one for one in targets if re.match(r"torch.*[.:]_[A-Za-z]", one))]
    results = {}
    for name in names:
        def profile(model, stack):
            for loaded in [one for one in sys.modules if one.startswith("layerwatt._torch")]:
                del sys.modules[loaded]
            with without(name):
                return stack.enter_context(layerwatt.profile(model))

        run, weights = job(profile)
        report = run.report().to_dict()
        calls = {(row["name"], row["phase"]): row["calls"] for row in report["layers"]}
        results[name] = {
            "unharmed": weights == expected,
            "calls": [calls.get(("0", phase)) for phase in ("forward", "backward")],
            "warnings": [one for one in report["warnings"] if one.startswith("With torch")],
        }
    print(json.dumps(results))
"""


def test_a_job_is_unharmed_whichever_private_name_torch_lacks():
    done = run_python(WITHOUT_EACH_NAME)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert results.keys() > compat.PROBES.keys()
    hide_backward = {"torch.autograd:_get_sequence_nr", Target.RUN_BACKWARD.value}
    for name, result in results.items():
        assert result["unharmed"], name
        assert result["calls"] == [2, None if name in hide_backward else 2], name
    expected = {name: one.without for name, one in compat.PROBES.items() if one.without}
    expected[Target.RUN_BACKWARD.value] = "backward passes cannot be seen"
    expected[Target.LOADER_NEXT.value] = "waits for a DataLoader cannot be seen"
    expected[Target.COMPILE_START.value] = expected[Target.COMPILE_END.value] = "compiling"
    for name, result in results.items():
        assert len(result["warnings"]) == (name in expected), name
        assert all(expected[name] in warning for warning in result["warnings"]), name


def test_the_installed_torch_has_every_name_that_matters():
    assert compat.limitations() == []
    compat.check_can_count()


def test_count_names_what_torch_lacks(monkeypatch):
    monkeypatch.setitem(compat.PROBES, "torch._C:gone", compat.Probe(False, None, True))
    with pytest.raises(RuntimeError, match=r"needs torch\._C\.gone"):
        layerwatt.count(mlp(), (torch.ones(4),))


def stored_targets():
    places = {target: target.locate() for target in Target}
    return {target: vars(place[0]).get(place[1]) for target, place in places.items() if place}


def test_every_patch_is_gone_after_a_profile_and_a_count():
    before, model = stored_targets(), mlp()
    with layerwatt.profile(model, operators=1):
        during = stored_targets()
        layerwatt.count(model, (torch.ones(4),))
    changed = {target for target in before if during[target] is not before[target]}
    assert changed > {Target.MODULE_CALL, Target.RUN_BACKWARD, Target.PROFILER_START}
    assert stored_targets().items() >= before.items()


def test_a_patch_stays_while_another_is_on_top():
    def wrap(original):
        return lambda *args: original(*args)

    original = torch.utils.data.DataLoader.__iter__
    with contextlib.ExitStack() as undo:
        lower = Patch(Target.LOADER_ITER, wrap)
        undo.enter_context(lower)
        upper = Patch(Target.LOADER_ITER, wrap)
        undo.enter_context(upper)
        lower.remove()
        assert upper.is_outermost()
        upper.remove()
        assert lower.is_outermost()
    assert torch.utils.data.DataLoader.__iter__ is original


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=12))
def test_the_tree_has_torchs_own_names_whatever_the_links(links):
    modules = [nn.Linear(1, size + 1) for size in range(6)]
    for number, (parent, child) in enumerate(links):
        modules[parent].add_module(f"m{number}", modules[child])
    nodes = layer_tree(modules[0])
    assert [(node.path, node.module) for node in nodes] == list(modules[0].named_modules())
    for node in nodes[1:]:
        assert getattr(nodes[node.parent].module, node.name) is node.module


def test_a_profile_and_a_count_agree_on_shared_modules_and_links_to_a_parent():
    shared = nn.Linear(4, 4)
    model = nn.Sequential(shared, nn.Sequential(shared, nn.Linear(4, 2)))
    model[1][1].owner = model
    with layerwatt.profile(model) as run:
        model(torch.ones(4))
    profiled = {name: row["params"] for (name, _), row in rows_of(run).items()}
    counted = layerwatt.count(model, (torch.ones(4),)).to_dict()["layers"]
    assert profiled == {row["name"]: row["params"] for row in counted}
    assert profiled == {"": 30, "0": 20, "1": 30, "1.1": 10}
