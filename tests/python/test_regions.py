"""Named regions."""

import asyncio
import inspect
import os
import threading
import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import layerwatt
from layerwatt import region
from region_support import region_calls, regions_of
from support import PAUSE, Zone


def test_a_region_gets_the_energy_that_was_spent_inside_it(sysfs, tmp_path):
    zone = Zone(sysfs, "intel-rapl:0", "package-0")

    def spend(start, joules):
        for tick in range(1, 21):
            zone.show((start + joules * tick / 20) * 1e6)
            time.sleep(0.01)

    with layerwatt.profile(path=tmp_path / "run.lw") as run:
        spend(0, 1)
        with region("eval"):
            spend(1, 1)
            spend(2, 8)
            spend(10, 1)
        spend(11, 1)
    found = regions_of(run)["eval"]
    assert 8 < found["joules"] < run.report().to_dict()["energy"]["joules"]
    assert found["seconds"] >= 0.6
    assert (found["calls"], found["tokens"], found["joules_per_token"]) == (1, None, None)
    assert layerwatt.load(tmp_path / "run.lw").to_dict()["regions"] == [found]


def test_it_decorates_functions_and_coroutines():
    @region("plain")
    def double(x, *, again=False):
        return double(2 * x) if again else 2 * x

    @region("waiting")
    async def wait():
        await asyncio.sleep(PAUSE)
        return 7

    assert double(1) == 2  # No profile is open.
    with layerwatt.profile() as run:
        assert double(1, again=True) == 4
        assert asyncio.run(wait()) == 7
    assert region_calls(run) == {"plain": 2, "waiting": 1}
    assert regions_of(run)["waiting"]["seconds"] > PAUSE / 2
    assert str(inspect.signature(double)) == "(x, *, again=False)"


def test_threads_share_one_region_and_an_exception_ends_it():
    shared = region("work")
    together = threading.Barrier(4)

    def work():
        with shared:
            together.wait()
            time.sleep(PAUSE)

    with layerwatt.profile() as outer:
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        with layerwatt.profile() as inner, pytest.raises(KeyError), region("fails"):
            raise KeyError
    assert region_calls(outer) == {"work": 4, "fails": 1}
    assert region_calls(inner) == {"fails": 1}
    assert regions_of(outer)["work"]["seconds"] >= 4 * PAUSE


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_adds_nothing():
    with layerwatt.profile() as run, region("parent"):
        if (child := os.fork()) == 0:
            status = 1
            try:
                with region("child"):
                    status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
    assert region_calls(run) == {"parent": 1}


@pytest.mark.parametrize("breaks", [False, True])
def test_compiled_code_keeps_its_graphs(breaks):
    graphs = []

    def backend(graph, inputs):
        graphs.append([node.target for node in graph.graph.nodes if node.op == "call_method"])
        return graph

    @region("decorated")
    def helper(x):
        return x.cos()

    def function(x):
        with region("inside"):
            x = x.sin()
            if breaks:
                torch._dynamo.graph_break()
            return helper(x)

    torch._dynamo.reset()
    compiled = torch.compile(function, backend=backend, fullgraph=not breaks)
    x = torch.ones(2)
    with layerwatt.profile() as run, region("around"):
        assert torch.equal(compiled(x), x.sin().cos())
    assert torch.equal(compiled(x), x.sin().cos())
    assert graphs == ([["sin"], ["cos"]] if breaks else [["sin", "cos"]])
    assert region_calls(run) == {"around": 1}


def test_a_function_may_be_decorated_inside_compiled_code():
    @torch.compile(backend="eager")
    def function(x):
        @region("inner")
        def inner(y):
            return y + 1

        return inner(x * 2)

    assert function(torch.ones(1)).item() == 3


@given(st.lists(st.text('a ",<\n\0\x1bé語', min_size=1, max_size=3), max_size=6))
def test_any_text_is_a_name(names):
    with layerwatt.profile() as run:
        for name in names:
            with region(name):
                pass
    assert region_calls(run) == {name: names.count(name) for name in names}


def test_a_name_from_a_path_that_is_not_text():
    with layerwatt.profile() as run, region(os.fsdecode(b"a\xff")):
        pass
    assert region_calls(run) == {"a\\udcff": 1}


def test_mistakes_are_named():
    def numbers():
        yield 1

    with pytest.raises(TypeError, match="must be text, not function"):
        region(numbers)
    with pytest.raises(ValueError, match="cannot be empty"):
        region("")
    with pytest.raises(TypeError, match="cannot decorate a generator"):
        region("numbers")(numbers)
