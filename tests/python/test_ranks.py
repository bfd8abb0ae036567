"""Unchanged scripts under `layerwatt run`, and jobs of several ranks."""

import os
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import ranks_job
from command_line import environment, flat, layerwatt, report_of
from support import Ticking, Zone

FORWARD_MACS = 3 * (4 * 8 + 8 * 2)
NAMES = {"": "Net", "body": "Sequential", "body.0": "Linear", "body.1": "ReLU", "head": "Linear"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return [*launcher, *address, ranks_job.__file__, *arguments]


def forward_rows(report):
    parts = [row["self_joules"] for row in report["layers"]]
    parts += [row["joules"] for row in report["outside"]]
    assert sum(part or 0 for part in parts) == pytest.approx(report["energy"]["joules"])
    return {row["name"]: row for row in report["layers"] if row["phase"] == "forward"}


def run_script(code, **env):
    Path("script.py").write_text(textwrap.dedent(code))
    return layerwatt("run", "-o", "run.lw", sys.executable, "script.py", env=env)


def with_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def test_an_unchanged_ddp_script_gives_one_report(sysfs):
    with Ticking({Zone(sysfs, "intel-rapl:0", "package-0", wrap=2**40): 50}) as counter:
        done = layerwatt("run", "-o", "run.lw", "--", *torchrun())
    assert done.returncode == 0, done.stderr
    assert len(list(Path("run.lw").iterdir())) == 3  # torchrun itself has no file.
    report = report_of("run.lw")
    rows = forward_rows(report)
    assert {name: row["type"] for name, row in rows.items()} == NAMES
    assert {row["calls"] for row in report["layers"]} == {2 * ranks_job.STEPS}
    assert rows[""]["macs"] == 2 * ranks_job.STEPS * FORWARD_MACS
    assert report["steps"]["count"] == ranks_job.STEPS
    assert report["energy"]["source"] == "measured"
    assert report["energy"]["joules"] == counter.joules_in(report["seconds"], rel=0.1)
    assert [(one["rank"], one["status"]) for one in report["ranks"]] == [
        (0, "complete"),
        (1, "complete"),
    ]
    assert report["steps"]["breakdown"]["collectives"] > ranks_job.PAUSE / 4
    assert report["straggler"]["rank"] == 1
    assert 0 < report["straggler"]["waiting_joules"] < report["ranks"][0]["joules"]
    assert "Rank 1 is the straggler" in layerwatt("report", "run.lw").stdout


def test_every_rank_can_give_one_folder_and_fsdp_keeps_the_bare_names(tmp_path):
    done = subprocess.run(torchrun(tmp_path), capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    runs = sorted(tmp_path.glob("fsdp*.lw"))
    assert len(runs) >= 2
    for run in runs:
        report = report_of(run)
        rows = forward_rows(report)
        assert {name: row["type"] for name, row in rows.items()} == NAMES, run
        assert {row["calls"] for row in rows.values()} == {4}, run
        assert [rows[name]["params"] for name in ("", "body.0", "head")] == [58, 40, 18], run
        # Each of the two ranks holds half of the 58 parameters.
        assert rows[""]["parameter_bytes"] == 4 * 29, run
        assert rows[""]["macs"] == 4 * FORWARD_MACS, (run, report["warnings"])
        assert "collectives" in [row["name"] for row in report["outside"]]
    assert report_of("explicit.lw")["ranks"][1]["collective_seconds"] > ranks_job.PAUSE


def test_children_are_followed_and_data_workers_are_not():
    done = run_script("""
        import multiprocessing, os, torch
        from torch import nn

        def use(model, times):
            for _ in range(times):
                model(torch.ones(1, 2))

        def transform(batch):
            return nn.Tanh()(torch.ones(1, 2))

        model = nn.Sequential(nn.Linear(2, 2))
        for batch in torch.utils.data.DataLoader([1, 2], num_workers=1, collate_fn=transform):
            model(batch)
        list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=transform))
        child = multiprocessing.get_context("fork").Process(target=use, args=(model, 10))
        child.start()
        child.join()
        import layerwatt
        with layerwatt.profile(model) as own:
            use(model, 100)
        print(own.report().to_dict()["layers"][0]["calls"], flush=True)
        os._exit(3)
    """)
    assert (done.returncode, done.stdout) == (3, "100\n"), done.stderr
    report = report_of("run.lw")
    assert {name: row["calls"] for name, row in forward_rows(report).items()} == {"": 112, "0": 112}
    assert [one["status"] for one in report["ranks"]] == ["complete", "complete"]


def test_the_users_sitecustomize_runs_and_python_loads_nothing_more(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MINE = 1")
    code = "import sitecustomize, sys; print(sitecustomize.MINE, sys.path, sorted(sys.modules))"
    path = with_path(tmp_path / "site")
    done = run_script(code, PYTHONPATH=path)
    alone = subprocess.run(
        [sys.executable, "script.py"],
        capture_output=True,
        text=True,
        env=environment(PYTHONPATH=path),
    )
    assert done.stdout == alone.stdout != ""


def test_where_layerwatt_cannot_load_the_job_runs_with_one_warning(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/torch.py").write_text("print('ran')")
    (tmp_path / "site/layerwatt.py").write_text("raise ImportError('not here')")
    twice = ["sh", "-c", '"$0" -c "import torch" && "$0" -c "import torch"', sys.executable]
    done = layerwatt("run", *twice, env={"PYTHONPATH": with_path(tmp_path / "site")})
    assert (done.returncode, done.stdout) == (0, "ran\nran\n")
    assert flat(done.stderr).count("cannot load layerwatt (not here)") == 1


def test_slurm_tasks_share_a_folder_that_no_other_job_gets():
    def task(job, rank):
        step = {"SLURM_STEP_ID": "0", "SLURM_NTASKS": "2"}
        return layerwatt(
            "run", "-o", "run.lw", "true", env=step | {"SLURM_JOB_ID": job, "SLURM_PROCID": rank}
        )

    assert task("7", "0").returncode == 0
    assert "already exists" in task("8", "1").stderr
    assert task("7", "1").returncode == 0
    assert report_of("run.lw")["seconds"] > 0

    layerwatt("run", "-o", "other.lw", "true", check=True)
    shutil.copy("other.lw/process-0.lwr", "run.lw/stray.lwr")
    done = layerwatt("report", "run.lw")
    assert done.returncode == 2
    assert "unrelated runs" in flat(done.stderr)
