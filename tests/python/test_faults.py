"""Whatever goes wrong around it, the job goes on, and the report counts what was lost."""

import gc
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import layerwatt
from command_line import PROGRAM
from support import Zone, calls_of, mlp, run_python, warned

# Where no layer is needed, a job starts far sooner without torch.
LIGHT = """
import os, pathlib, signal, sys, time
sys.modules["torch"] = None
import layerwatt

def work(run, steps):
    for _ in range(steps):
        time.sleep(0.002)
        run.step()
"""


def light(code):
    return LIGHT + textwrap.dedent(code)


def start(code, *args):
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def load(path):
    return layerwatt.load(path).to_dict()


def about(report, text):
    return [warning for warning in report["warnings"] if text in warning]


@pytest.fixture
def faults(tmp_path):
    """The variables that put a job on the stand-in for a faulty machine."""
    library = PROGRAM.parent.parent / "stand_ins/faults.so"
    if not library.exists():
        pytest.skip("The stand-in for faults is installed only by a build with the C++ tests.")
    return {"LD_PRELOAD": str(library), "FAULTS": str(tmp_path)}


def test_after_kill_9_at_any_moment_the_run_opens_with_all_that_was_written(tmp_path):
    job = light("""
        with layerwatt.profile(path=sys.argv[1]) as run:
            print(flush=True)
            while True:
                work(run, 1)
                print(end=".", flush=True)
    """)

    def kill_after(least, seconds):
        path = tmp_path / str(seconds)
        with start(job, path) as process:
            process.stdout.readline()
            try:
                written, deadline = 0, time.monotonic() + 120
                while written < least:  # The job writes as it goes, without being asked.
                    assert time.monotonic() < deadline
                    time.sleep(0.1)
                    written = load(path)["steps"]["count"]
                time.sleep(seconds)
            finally:
                process.kill()
            steps = len(process.stdout.read())
        report = load(path)
        assert about(report, "incomplete")
        assert written <= report["steps"]["count"] <= steps + 1

    dice = random.Random(1)
    with ThreadPoolExecutor(4) as pool:
        pauses = [0, *(dice.uniform(0, 0.6) for _ in range(7))]
        list(pool.map(kill_after, range(0, 800, 100), pauses))


def test_a_disk_that_is_full_for_a_while_loses_nothing(tmp_path, faults):
    job = light("""
        full = pathlib.Path(os.environ["FAULTS"], "full")
        with layerwatt.profile(path=sys.argv[1]) as run:
            work(run, 50)
            full.touch()
            work(run, 50)
            print(run.report().to_dict()["warnings"])
            full.unlink()
            work(run, 50)
    """)
    done = run_python(job, tmp_path / "run", **faults)
    assert "no space left" in done.stdout, done.stderr
    report = load(tmp_path / "run")
    assert report["steps"]["count"] == 150
    assert not about(report, "run/process-0.lwr")


def test_a_disk_that_stays_full_ends_the_run_and_not_the_job(tmp_path, faults):
    job = light("""
        with layerwatt.profile(path=sys.argv[1]) as run:
            work(run, 50)
            run.report()
            pathlib.Path(os.environ["FAULTS"], "full").touch()
            work(run, 250)
        print(run.report().to_dict()["warnings"])
    """)
    done = run_python(job, tmp_path / "run", **faults)
    assert done.returncode == 0, done.stderr
    for told in (done.stdout, done.stderr):
        assert float(re.search(r"no space left.*? ([\d.]+) s of the run", told)[1]) >= 0.5
    report = load(tmp_path / "run")
    assert report["steps"]["count"] == 50
    assert about(report, "filled its disk")


def test_a_disk_that_is_full_from_the_start_is_refused_and_can_be_tried_again(tmp_path, faults):
    job = light("""
        with layerwatt.profile(path=sys.argv[1]):
            pass
    """)
    (tmp_path / "full").touch()
    assert "no space left" in run_python(job, tmp_path / "run", **faults).stderr
    (tmp_path / "full").unlink()
    assert run_python(job, tmp_path / "run", **faults).returncode == 0


def test_a_signals_handler_may_close_a_profile_whose_report_is_being_made(tmp_path):
    job = light("""
        import faulthandler
        faulthandler.dump_traceback_later(30, exit=True)
        with layerwatt.profile(path=sys.argv[1]) as run:
            signal.signal(signal.SIGALRM, lambda *_: run.__exit__())
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            run.report()
    """)
    Zone(tmp_path / "sys", "intel-rapl:0", "package-0")  # A report waits for a still counter.
    done = run_python(job, tmp_path / "run", LAYERWATT_SYSFS=str(tmp_path / "sys"))
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "run"
    model = mlp()
    with layerwatt.profile(model, path) as run:
        for _ in range(5):
            for _ in range(40):
                model(torch.ones(1, 4)).sum().backward()
            run.report()  # Each starts a new chunk.
    return path


@given(place=st.floats(0, 1, exclude_max=True), bits=st.integers(1, 255))
def test_a_flipped_byte_costs_at_most_its_chunk_and_is_reported(stored, place, bits):
    file = shutil.copytree(stored, stored.with_name("copy"), dirs_exist_ok=True) / "process-0.lwr"
    data = bytearray(file.read_bytes())
    offset = int(place * len(data))
    in_first_chunk = offset < data.index(b"\xc7LWC", 20)
    data[offset] ^= bits
    file.write_bytes(data)
    if in_first_chunk:
        with pytest.raises(ValueError, match="damaged at its start"):
            load(file)
        return
    report = load(file)
    assert about(report, "bytes were skipped")
    assert 160 <= report["layers"][0]["calls"] <= 200


def test_a_step_of_the_wall_clock_changes_nothing(tmp_path, faults):
    job = light("""
        clock = pathlib.Path(os.environ["FAULTS"], "clock")
        began, wall = time.monotonic(), time.time()
        with layerwatt.profile(path=sys.argv[1]) as run:
            work(run, 50)
            clock.write_bytes(bytes(3600))
            assert time.time() < wall
            work(run, 500)
            while layerwatt.load(sys.argv[1]).to_dict()["steps"]["count"] <= 50:
                time.sleep(0.1)
            clock.unlink()
            work(run, 50)
        print(time.monotonic() - began)
    """)
    done = run_python(job, tmp_path / "run", **faults)
    assert done.returncode == 0, done.stderr
    report = load(tmp_path / "run")
    assert report["steps"]["count"] == 600
    assert 600 * 0.002 <= report["seconds"] <= float(done.stdout)


def test_a_job_that_is_stopped_and_continued_loses_nothing(tmp_path):
    job = light("""
        with layerwatt.profile(path=sys.argv[1]) as run:
            work(run, 20)
            os.kill(os.getpid(), signal.SIGSTOP)
            work(run, 20)
    """)
    with start(job, tmp_path / "run") as process:
        os.waitpid(process.pid, os.WUNTRACED)
        time.sleep(1)
        process.send_signal(signal.SIGCONT)
    assert process.returncode == 0
    report = load(tmp_path / "run")
    assert report["steps"]["count"] == 40
    assert report["seconds"] > 1


def test_calls_on_more_threads_than_there_are_buffers_are_counted_as_dropped():
    threads = 150
    everyone = threading.Barrier(threads)

    class Meeting(nn.Module):
        def forward(self):
            return everyone.wait(60)

    model = Meeting()
    with layerwatt.profile(model, count=False) as run, ThreadPoolExecutor(threads) as pool:
        places = list(pool.map(lambda _: model(), range(threads)))
    assert sorted(places) == list(range(threads))
    (warning,) = warned(run, "dropped")
    assert calls_of(run)["", "forward"] + int(warning.split()[0]) == threads


def test_many_threads_train_while_profiles_open_and_close():
    models = [mlp() for _ in range(8)]
    stopping = threading.Event()

    def train(model):
        steps = 0
        while not stopping.is_set() or steps == 0:
            model(torch.ones(1, 4)).sum().backward()
            steps += 1
        return steps

    before = nn.Module.__call__
    with layerwatt.profile(models[0], count=False) as outer, ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(train, model) for model in models]
        try:
            for model in models:
                with layerwatt.profile(model, count=False) as inner:
                    time.sleep(0.01)
                inner.report()
        finally:
            stopping.set()
    steps = [job.result() for job in jobs]
    assert set(calls_of(outer).values()) == {steps[0]}
    assert [model[2].bias.grad[0] for model in models] == steps
    assert nn.Module.__call__ is before


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_inside_a_layer_beside_busy_threads_runs_to_its_end(tmp_path):
    class Forking(nn.Module):
        def forward(self):
            return os.fork()

    model = Forking()
    stopping = threading.Event()

    def pester():
        while not stopping.is_set():
            run.step(1.0)
            run.report()

    with (
        layerwatt.profile(model, tmp_path / "run", count=False) as run,
        ThreadPoolExecutor() as pool,
    ):
        pestering = pool.submit(pester)
        try:
            for _ in range(10):
                if (child := model()) == 0:
                    status = 1
                    try:
                        signal.signal(signal.SIGALRM, signal.SIG_DFL)
                        signal.alarm(30)
                        run.step(1.0)
                        run.should_stop(max_joules=1)
                        run.__exit__()
                        status = 0
                    finally:
                        os._exit(status)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stopping.set()
    pestering.result()
    assert calls_of(run) == {("", "forward"): 10}
    assert not about(load(tmp_path / "run"), "process-0.lwr")


def test_profiles_may_close_in_any_order_and_twice():
    model = mlp()
    before = nn.Module.__call__
    runs = [layerwatt.profile(model).__enter__() for _ in range(3)]
    for run in (runs[0], runs[2], runs[1]):
        model(torch.ones(1, 4)).sum().backward()
        run.__exit__()
        run.__exit__()
        run.step()
    assert [set(calls_of(run).values()) for run in runs] == [{1}, {3}, {2}]
    assert nn.Module.__call__ is before


def test_a_profile_may_close_inside_a_backward_pass():
    model = mlp()
    with layerwatt.profile(model) as run:
        model[2].weight.register_hook(lambda _: run.__exit__())
        model(torch.ones(1, 4)).sum().backward()
    assert model[0].weight.grad is not None
    assert calls_of(run)["2", "backward"] == 1


def test_repeated_profiles_leave_no_thread_or_descriptor_behind():
    model = mlp()

    def profile_and_count():
        for _ in range(10):
            with layerwatt.profile(model) as run:
                model(torch.ones(1, 4)).sum().backward()
            assert set(calls_of(run).values()) == {1}
        del run
        gc.collect()
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    threads, descriptors = profile_and_count()
    more_threads, more_descriptors = profile_and_count()
    assert more_threads <= threads
    assert more_descriptors <= descriptors


def test_the_interpreter_may_exit_with_a_profile_open_and_threads_inside_it(tmp_path):
    done = run_python(
        """
        import atexit, sys, threading, time, torch, layerwatt
        model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(2, 2))
        atexit.register(model, torch.ones(2))  # It runs after the profile has stopped.
        run = layerwatt.profile(model, path=sys.argv[1], count=False).__enter__()
        kept = model(torch.ones(2)).sum()
        kept.backward(retain_graph=True)
        def forever(work):
            while True:
                work()
        for work in (lambda: model[0](1), lambda: model[0](1), run.report, run.step):
            threading.Thread(target=forever, args=(work,), daemon=True).start()
        time.sleep(0.3)
        sys.exit(5)
        """,
        tmp_path / "run",
    )
    assert done.returncode == 5, done.stderr
    assert not about(load(tmp_path / "run"), "process-0.lwr")
