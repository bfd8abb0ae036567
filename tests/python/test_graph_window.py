"""CUDA graphs in an operator window, with stand-ins for the graph and for torch's profiler."""

import contextlib
import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn

import layerwatt
from traces import SAMPLES, by_name, needs_samples


class Device:
    """Writes Kineto's events, as vLLM's capture and replay have them."""

    def __init__(self):
        self.events, self.capturing, self.link, self.spoiled = None, None, 0, False

    def add(self, kind, name, begin, micros, **arguments):
        if self.events is not None:
            place = {"pid": 0, "tid": 7} if kind == "kernel" else {"pid": 99, "tid": 1}
            times = {"ts": (begin - self.base) / 1e3, "dur": micros}
            self.events.append(
                {"ph": "X", "cat": kind, "name": name, "args": arguments} | place | times
            )

    def call(self, name, kernels=()):
        self.link += 1
        begin = time.time_ns()
        self.add("cuda_runtime", name, begin, 1, correlation=self.link)
        for kernel, micros in kernels:
            self.add("kernel", kernel, begin + 2000, micros, correlation=self.link, device=0)
            begin += 1000 * micros
        time.sleep(0.002)

    def operator(self, name, micros):
        begin, kernel = time.time_ns(), (f"{name}_kernel", micros)
        if self.capturing is not None:
            self.capturing.append(kernel)
        self.call("cudaLaunchKernel", [kernel] if self.capturing is None else [])
        self.add("cpu_op", f"aten::{name}", begin - 1000, (time.time_ns() - begin) / 1e3)

    def start(self):
        self.spoiled |= self.capturing is not None
        self.events, self.base = [], time.time_ns()

    def stop(self):
        self.spoiled |= self.capturing is not None
        self.trace = {"baseTimeNanoseconds": self.base, "traceEvents": self.events}
        self.events = None

    def export_chrome_trace(self, path):
        Path(path).write_text(json.dumps(self.trace))


@pytest.fixture
def device(monkeypatch):
    device = Device()

    class Graph:
        def capture_begin(self):
            device.call("cudaStreamBeginCapture")
            self.kernels = device.capturing = []

        def capture_end(self):
            device.capturing = None
            device.call("cudaStreamEndCapture")

        def replay(self):
            device.call("cudaGraphLaunch", self.kernels)

    monkeypatch.setattr(torch.cuda.graphs, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.profiler, "profile", lambda activities: device)
    yield device
    assert not device.spoiled
    assert device.events is None


class Launcher(nn.Module):
    def __init__(self, device, name, micros):
        super().__init__()
        self.launch = lambda: device.operator(name, micros)

    def forward(self, x):
        self.launch()
        return x


def model_on(device):
    return nn.Sequential(Launcher(device, "mm", 300), Launcher(device, "relu", 100))


def captured(step):
    graph = torch.cuda.graphs.CUDAGraph()
    graph.capture_begin()
    try:
        step()
    finally:
        graph.capture_end()
    return graph


def device_seconds(report):
    return {
        (layer["name"], row["name"]): pytest.approx(row["device_seconds"])
        for layer in report["trace"]["layers"]
        for row in layer["operators"]
    }


@pytest.mark.parametrize("trains", [False, True])
def test_a_replays_kernels_go_to_the_layers_that_were_captured(device, trains, tmp_path):
    model = model_on(device)
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)

    def step():
        model(torch.ones(1))
        if trains:
            optimizer.step()

    with layerwatt.profile(model, tmp_path / "run", operators=3) as run:
        step()
        graph, _never_replayed = captured(step), captured(step)
        for _ in range(30):
            graph.replay()
    report = run.report().to_dict()
    assert device_seconds(report) == {("0", "aten::mm"): 900e-6, ("1", "aten::relu"): 300e-6}
    assert by_name(report["kernels"])["mm_kernel"]["calls"] == 3
    assert report["steps"]["count"] == 30
    assert not [text for text in report["warnings"] if "rank" in text]
    assert layerwatt.load(tmp_path / "run").to_dict()["trace"] == report["trace"]


@pytest.mark.parametrize("warmup", range(15))
def test_the_profiler_neither_starts_nor_stops_in_a_capture(device, warmup):
    model = model_on(device)
    with layerwatt.profile(model, operators=2) as run:
        for _ in range(warmup):
            model(torch.ones(1))
        graph = captured(lambda: [model(torch.ones(1)) for _ in range(3)])
        for _ in range(15):
            graph.replay()
    assert not device.spoiled
    assert set(device_seconds(run.report().to_dict())) == {("0", "aten::mm"), ("1", "aten::relu")}


def test_a_graph_from_before_the_profile_is_not_taken_for_another(device):
    model = model_on(device)
    unknown = captured(lambda: [model[1](None), model[0](None)])
    with layerwatt.profile(model, operators=4) as run:
        known = captured(lambda: model(torch.ones(1)))
        for _ in range(15):
            known.replay()
            unknown.replay()
    report = run.report().to_dict()
    assert by_name(report["kernels"])["mm_kernel"]["calls"] == 4
    assert not report["operators"]


def test_a_capture_that_fails_leaves_no_profiler_running(device):
    with layerwatt.profile(model_on(device), operators=1):
        with contextlib.suppress(ZeroDivisionError):
            captured(lambda: 1 / 0)
        with pytest.raises(TypeError):
            torch.cuda.graphs.CUDAGraph().capture_begin("no such pool")
        assert device.events is None


@pytest.mark.parametrize(("steps", "inside", "after"), [(6, 4, 0), (3, 4, 0), (20, 0, 30)])
def test_replays_beside_training_are_no_steps(device, steps, inside, after):
    model = model_on(device)
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
    with layerwatt.profile(model) as run:
        graph = captured(lambda: model(torch.ones(1)))
        for _ in range(steps):
            for _ in range(inside):
                graph.replay()
            optimizer.step()
        for _ in range(after):
            graph.replay()
    assert run.report().to_dict()["steps"]["count"] == steps


@pytest.mark.parametrize("at", [0, 3, 4, 10])
def test_one_replay_does_not_keep_the_window_open(device, at):
    model = model_on(device)
    graph = captured(lambda: None)
    with layerwatt.profile(model, operators=3) as run:
        for step in range(15):
            model(torch.ones(1))
            if step == at:
                graph.replay()
        assert device.events is None
    assert by_name(run.report().to_dict()["operators"])["aten::mm"]["calls"] == 3


def test_graphs_of_equal_size_give_their_operators_no_figure(device):
    model = model_on(device)
    with layerwatt.profile(model, operators=4) as run:
        graphs = [captured(lambda layer=layer: layer(None)) for layer in model]
        for graph in graphs * 15:
            graph.replay()
    report = run.report().to_dict()
    assert by_name(report["kernels"])["mm_kernel"]["calls"] == 2
    assert not report["operators"]


def test_a_profile_that_ends_in_a_capture_does_not_spoil_it(device):
    graph = torch.cuda.graphs.CUDAGraph()
    before = dict(vars(type(graph)))
    with layerwatt.profile(model_on(device), operators=1):
        graph.capture_begin()
    graph.capture_end()
    assert not device.spoiled
    assert vars(type(graph)) == before


def test_captures_that_overlap_on_two_threads_leave_no_profiler_running(device):
    first, second = (torch.cuda.graphs.CUDAGraph() for _ in range(2))
    model = model_on(device)
    with layerwatt.profile(model, operators=1), ThreadPoolExecutor(1) as other:
        first.capture_begin()
        other.submit(second.capture_begin).result()
        first.capture_end()
        other.submit(second.capture_end).result()
        for _ in range(2):
            model(torch.ones(1))
        assert device.events is None


def test_a_job_that_keeps_capturing_gets_a_window(device):
    model = model_on(device)
    with layerwatt.profile(model, operators=2) as run:
        for _ in range(20):
            captured(lambda: None).replay()
            model(torch.ones(1))
    assert run.report().to_dict()["trace"]["window_steps"] == 2


def test_no_capture_is_traced_if_cupti_is_torn_down(device, monkeypatch):
    monkeypatch.setenv("TEARDOWN_CUPTI", "1")
    traced = []
    with layerwatt.profile(model_on(device), operators=1):
        captured(lambda: traced.append(device.events is not None))
    assert traced == [False]


@needs_samples
def test_vllm_s_capture_names_its_replay_in_a_window():
    capture, replay = (
        (SAMPLES / f"trace_data/kineto/vllm_decode_{part}.json.gz").read_bytes()
        for part in ("capture", "graph")
    )
    trace = json.loads(gzip.decompress(replay))
    first = min(event["ts"] for event in trace["traceEvents"] if event["ph"] == "X")
    unix_start = trace.get("baseTimeNanoseconds", 0) + int(1000 * first)

    def with_operator(*captures):
        with layerwatt.profile() as run:
            session, began = run._recording.session, time.monotonic_ns()
            for one in captures:
                session.attach("graph capture", one)
            session.attach(
                "operators", f"{began} {began + 10**9} {unix_start} 1\n".encode() + replay
            )
        return sum(row["device_seconds"] for row in run.report().to_dict()["operators"])

    alone = layerwatt.load(SAMPLES / "trace_data/kineto/vllm_decode_graph.json.gz").to_dict()
    in_graph = by_name(alone["outside"])["graph"]["seconds"]
    assert 0.9 * in_graph < with_operator(capture) - with_operator() <= in_graph * (1 + 1e-9)
