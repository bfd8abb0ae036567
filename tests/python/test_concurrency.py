"""Workers, threads, forks and parallel wrappers."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import layerwatt
from support import calls_of, mlp, outside_of, run_python

ONE_STEP = {(name, phase): 1 for name in ("", "0", "1", "2") for phase in ("forward", "backward")}


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers_add_nothing(tmp_path, start):
    model = mlp()
    batches = DataLoader(torch.ones(8, 4), 2, num_workers=2, multiprocessing_context=start)
    with layerwatt.profile(model, path=tmp_path / "run") as run:
        for batch in batches:
            model(batch).sum().backward()
    assert calls_of(run) == dict.fromkeys(ONE_STEP, 4)
    assert outside_of(run)["input"] > 0
    assert len(list((tmp_path / "run").iterdir())) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_records_nothing_and_can_leave_the_block(tmp_path):
    model = nn.Identity()
    status = 1
    child = None
    try:
        with layerwatt.profile(model, path=tmp_path / "run") as run:
            child = os.fork()
            for _ in range(1 if child else 5):
                model(1)
        if not child:
            with layerwatt.profile(model) as own:
                model(1)
            status = 0 if calls_of(own) == {("", "forward"): 1} else 2
    finally:
        if child == 0:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert calls_of(run) == {("", "forward"): 1}
    assert layerwatt.load(tmp_path / "run").to_dict() == run.report().to_dict()


def test_threads_are_all_counted():
    model = mlp()
    with layerwatt.profile(model) as run, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: model(torch.ones(1, 4)).sum().backward(), range(100)))
    assert calls_of(run) == dict.fromkeys(ONE_STEP, 100)


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("given", ["wrapper", "bare", "nothing"])
@pytest.mark.parametrize("wrap", [nn.DataParallel, nn.parallel.DistributedDataParallel])
def test_parallel_wrappers_give_the_bare_models_names(process_group, wrap, given):
    bare = mlp()
    wrapper = wrap(bare)
    with layerwatt.profile({"wrapper": wrapper, "bare": bare}.get(given)) as run:
        wrapper(torch.ones(2, 4)).sum().backward()
    assert calls_of(run) == ONE_STEP
    assert run.report().to_dict()["steps"]["breakdown"]["collectives"] > 0


def test_a_data_parallel_replica_counts_as_its_original():
    model = nn.Tanh()
    with layerwatt.profile(model) as run:
        for _ in range(3):
            model._replicate_for_data_parallel()(torch.ones(1))
    assert calls_of(run) == {("", "forward"): 3}


@pytest.mark.skipif(
    not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot make a device in Python",
)
def test_a_devices_own_worker_keeps_the_owners_and_the_counts():
    done = run_python(Path(__file__).with_name("worker_job.py").read_text())
    assert done.returncode == 0, done.stderr
    threads, rows = json.loads(done.stdout)
    assert threads == 2
    assert {row["calls"] for row in rows} == {3}
    backward = {row["name"]: row for row in rows if row["phase"] == "backward"}
    assert [backward[name]["macs"] for name in ("", "0", "1")] == [3 * 32, 3 * 16, 3 * 16]
    assert backward["1"]["self_seconds"] >= 3 * 0.05
