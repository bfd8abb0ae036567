"""What is concluded from sound traces."""

import gzip
import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import layerwatt
from support import cli
from traces import (
    SAMPLES,
    by_name,
    event,
    gpu_step,
    kineto,
    launch,
    layers_of,
    mark,
    micros,
    module,
    needs_samples,
    node,
    op,
    parts_of,
    plane,
    report_of,
    says,
    tensorflow_step,
)


def test_each_instant_of_a_step_goes_to_one_part(tmp_path):
    report = report_of(tmp_path, kineto(gpu_step(0) + gpu_step(1000)))
    assert report["steps"]["count"] == 2
    assert parts_of(report) == {
        "input": 300,
        "host_compute": 66,
        "kernel_launch": 4,
        "device_compute": 400,
        "device_copy": 30,
        "collectives": 100,
        "other": 100,
    }
    kernels = [(row["name"], row["calls"], micros(row["seconds"])) for row in report["kernels"]]
    assert kernels == [
        ("add", 2, 600),
        ("ncclDevKernel_AllReduce", 2, 400),
        ("ampere_fp16_gemm", 2, 200),
    ]
    assert micros(by_name(report["operators"])["aten::mm"]["device_seconds"]) == 1200
    assert report["trace"]["devices"] == [{"name": "GPU 0", "utilisation": 0.5}]
    assert report["trace"]["half_share"] == 0.25
    assert report["energy"]["source"] == "none"
    assert report["energy"]["joules"] is None
    assert {row["joules"] for row in report["kernels"] + report["outside"]} == {None}


@pytest.mark.parametrize(
    "name", ["ncclAllReduceRingLLKernel_sum_f32", "ncclKernel_SendRecv", "void ncclDevKernel_X()"]
)
def test_nccl_kernels_are_collectives(tmp_path, name):
    report = report_of(tmp_path, kineto([event("kernel", name, 0, 10)]))
    assert parts_of(report) == {"collectives": 10}


def test_device_work_extends_its_step_and_a_cut_step_is_left_out(tmp_path):
    events = [mark(f"ProfilerStep#{i}", 100 * i, 100) for i in range(3)]
    events += launch("a", 10, 20, 280) + launch("a", 110, 300, 100)
    steps = (report := report_of(tmp_path, kineto(events)))["steps"]
    assert (steps["count"], micros(steps["mean_seconds"])) == (2, 200)
    assert micros(steps["stddev_seconds"]) == pytest.approx(100 * 2**0.5)
    assert micros(steps["breakdown_stddev"]["device_compute"]) == pytest.approx(90 * 2**0.5)
    assert says(report, "Left out of the step figures")


def test_no_steps_rank_or_kernels(tmp_path):
    report = report_of(tmp_path, kineto([op("aten::linear", 5, 10), op("aten::mm", 6, 7)]))
    assert (report["steps"]["count"], report["steps"]["source"]) == (1, "window")
    assert report["trace"]["ranks"] == [{"rank": 0, "steps": 1, "mean_seconds": 10e-6}]
    assert [(row["name"], micros(row["self_seconds"])) for row in report["operators"]] == [
        ("aten::mm", 7),
        ("aten::linear", 3),
    ]
    assert says(report, "no step markers")
    assert says(report, "no device kernels")


def test_times_are_exact_to_the_nanosecond_on_the_wall_clock(tmp_path):
    text = '{"ph": "X", "cat": "Kernel", "name": "k", "tid": "stream 7", "ts": %s, "dur": %s}'
    events = [text % ("1712195495505582.001", "0.001"), text % ("1712195495505582.004", "2e-3")]
    report = report_of(tmp_path, f'{{"traceEvents": [{",".join(events)}]}}'.encode())
    assert (report["kernels"][0]["seconds"], report["seconds"]) == (3e-9, 5e-9)


@pytest.mark.parametrize("link", ["sequence", "flow"])
def test_layers_from_module_frames_get_their_backward_kernels(tmp_path, link):
    numbered = link == "sequence"
    events = [
        module("Net_0", 0, 100),
        module("Linear_0", 10, 30),
        op("aten::addmm", 12, 20, 5 if numbered else None),
        *launch("gemm", 15, 200, 40),
        module("MSELoss_0", 110, 20),
        node("AddmmBackward0", 300, 20, 5) if numbered else event("cpu_op", "Back", 300, 20, 2),
        *launch("gemm_back", 305, 400, 70, tid=2),
        event("cpu_op", "torch::autograd::AccumulateGrad", 330, 10, 2),
        *launch("add", 335, 470, 5, tid=2),
    ]
    if not numbered:
        flow = {"cat": "fwdbwd", "id": 1, "pid": 99}
        events += [flow | {"ph": "s", "tid": 1, "ts": 12}, flow | {"ph": "f", "tid": 2, "ts": 300}]
    report = report_of(tmp_path, kineto(events))
    keys = ("seconds", "self_seconds", "host_seconds")
    assert {
        key: (row["type"], row["calls"], *(micros(row[one]) for one in keys))
        for key, row in layers_of(report).items()
    } == {
        ("", "forward"): ("Net", 1, 40, 0, 100),
        ("", "backward"): ("Net", 1, 75, 0, 30),
        ("Linear_0", "forward"): ("Linear", 1, 40, 40, 30),
        ("Linear_0", "backward"): ("Linear", 1, 75, 75, 30),
    }
    assert micros(by_name(report["outside"])["loss"]["host_seconds"]) == 20


def test_layers_from_annotations(tmp_path):
    events = [mark("encoder", 0, 50), mark("encoder.0", 5, 20), op("aten::mm", 6, 5, 1)]
    events += [node("MmBackward0", 60, 9, 1), mark("Optimizer.step#SGD.step", 70, 5)]
    rows = layers_of(report_of(tmp_path, kineto(events)))
    assert {name for name, _ in rows} == {"", "encoder", "encoder.0"}
    assert micros(rows["encoder", "forward"]["self_seconds"]) == 30
    assert micros(rows["encoder.0", "backward"]["seconds"]) == 9


def test_a_trace_from_the_installed_torch(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU],
        with_stack=True,
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=3, repeat=1),
        on_trace_ready=torch.profiler.tensorboard_trace_handler(str(tmp_path), use_gzip=True),
    ) as profiler:
        for _ in range(4):
            model(torch.ones(2, 4)).sum().backward()
            profiler.step()
    report = layerwatt.load(tmp_path).to_dict()
    assert report["steps"]["count"] == 3
    assert {key: row["calls"] for key, row in layers_of(report).items()} == {
        (name, phase): 3 for name in ("", "Linear_0", "ReLU_0") for phase in ("forward", "backward")
    }
    inside = by_name(by_name(report["trace"]["layers"])["ReLU_0"]["operators"])
    assert inside["aten::threshold_backward"]["calls"] == 3


def test_a_folder_of_ranks_shares_one_clock(tmp_path):
    for rank in (0, 1):
        events = gpu_step(5000 - 1000 * rank)
        content = kineto(events, distributedInfo={"rank": rank}, baseTimeNanoseconds=10**6 * rank)
        (tmp_path / f"{1 - rank}.json.gz").write_bytes(gzip.compress(content))
    (tmp_path / "config.json").write_text('{"lr": 0.1}')
    report = layerwatt.load(tmp_path).to_dict()
    assert (report["steps"]["count"], micros(report["seconds"])) == (1, 1000)
    assert [row["rank"] for row in report["trace"]["ranks"]] == [0, 1]
    assert by_name(report["kernels"])["add"]["calls"] == 2
    assert says(report, "config.json")
    named = cli("report", tmp_path / "0.json.gz", tmp_path / "1.json.gz", "--format", "json")
    assert json.loads(named.stdout)["kernels"] == report["kernels"]


def test_tensorflow_on_the_host(tmp_path):
    first, second = tensorflow_step(0), tensorflow_step(1000)
    report = report_of(tmp_path, plane("/host:CPU", {k: first[k] + second[k] for k in first}))
    assert parts_of(report) == {"input": 200, "host_compute": 100, "other": 700}
    assert {key: (r["calls"], micros(r["seconds"])) for key, r in layers_of(report).items()} == {
        ("", "forward"): (2, 100),
        ("", "backward"): (2, 40),
        ("dense", "forward"): (2, 100),
        ("dense", "backward"): (2, 40),
    }
    assert report["trace"]["eager_share"] == pytest.approx(0.2)
    assert micros(by_name(report["outside"])["optimizer"]["seconds"]) == 20


def test_tensorflow_on_a_device_keeps_host_events_and_names_copies(tmp_path):
    host = tensorflow_step(0)
    host["tf_Compute/1"].append(("gemm", 215, 5, {"correlation_id": 4}))
    device = {
        "Stream #1(Compute)": [
            ("gemm", 300, 300, {"correlation_id": 4, "shape": "(half[2,2])"}),
            ("fusion", 600, 100, {"name": "jit(f)/transpose(jvp(net))/dense/dot"}),
        ],
        "Stream #2(MemcpyH2D)": [("MemcpyH2D", 700, 30)],
        ("TensorFlow Ops", -559038734): [("net/dense/MatMul:MatMul", 300, 300)],
    }
    report = report_of(tmp_path, plane("/host:CPU", host) + plane("/device:GPU:0", device))
    assert parts_of(report) == {
        "input": 200,
        "host_compute": 95,
        "kernel_launch": 5,
        "device_compute": 400,
        "device_copy": 30,
        "other": 270,
    }
    assert list(by_name(report["kernels"])) == ["gemm", "fusion"]
    assert micros(layers_of(report)["dense", "forward"]["device_seconds"]) == 300
    assert micros(layers_of(report)["dense", "backward"]["device_seconds"]) == 100
    assert report["trace"]["half_share"] == 0.75


def test_unmarked_steps_follow_the_function_and_tracing_is_warm_up(tmp_path):
    events = []
    for start, length, how in (0, 5000, "traced"), (5100, 50, "notTraced"), (5250, 50, "notTraced"):
        events += [
            ("IteratorGetNextOp::DoCompute", start, 100),
            ("train_step", start + 100, length, {"tf_function_call": f"{how}-nonXla"}),
            ("MatMul:MatMul", start + 100, 50),
        ]
    report = report_of(tmp_path, plane("/host:CPU", {"python": events}))
    assert [report["steps"][key] for key in ("count", "warmup_count", "source")] == [3, 1, "calls"]
    assert parts_of(report) == {"input": 100, "host_compute": 50}


def test_a_log_folder_gives_its_latest_profile(tmp_path):
    for stamp, name in ("2025_01_02_03_04_05", "Old"), ("2025_01_02_03_04_06", "New"):
        folder = tmp_path / "train/plugins/profile" / stamp
        folder.mkdir(parents=True)
        (folder / "a.xplane.pb").write_bytes(plane("/host:CPU", {"t": [(f"x:{name}", 0, 5)]}))
        (folder / "a.trace.json.gz").write_bytes(gzip.compress(kineto([op("twin", 0, 5)])))
    report = layerwatt.load(tmp_path).to_dict()
    assert list(by_name(report["operators"])) == ["New"]
    assert says(report, "several profiles")


spans = st.lists(
    st.tuples(
        st.sampled_from(["kernel", "gpu_memcpy", "cpu_op", "cuda_runtime", "user_annotation"]),
        st.integers(0, 60),
        st.integers(0, 30),
        st.integers(1, 3),
    ),
    min_size=1,
    max_size=30,
)


@given(spans=spans)
def test_any_overlaps_match_a_count_by_the_microsecond(tmp_path, spans):
    report = report_of(tmp_path, kineto([event(kind, "x", *rest) for kind, *rest in spans]))
    left = set(range(min(one[1] for one in spans), max(one[1] + one[2] for one in spans)))
    expected = {}
    for part, kinds in (
        ("device_compute", ["kernel"]),
        ("device_copy", ["gpu_memcpy"]),
        ("kernel_launch", ["cuda_runtime"]),
        ("host_compute", ["cpu_op", "user_annotation"]),
    ):
        busy = {t for kind, ts, dur, _ in spans if kind in kinds for t in range(ts, ts + dur)}
        expected[part], left = len(left & busy), left - busy
    assert parts_of(report) == {k: v for k, v in (expected | {"other": len(left)}).items() if v}
    assert all(row["self_seconds"] >= 0 for row in report["operators"] + report["layers"])


def sample(name):
    expected = json.loads((SAMPLES / "trace_data/expected.json").read_text())["files"]
    return layerwatt.load(SAMPLES / "trace_data" / name).to_dict(), expected.get(name)


def percent(report, part):
    return 100 * report["steps"]["breakdown"][part] / report["steps"]["mean_seconds"]


@needs_samples
def test_every_sample_opens_with_all_its_kernels():
    files = json.loads((SAMPLES / "trace_data/expected.json").read_text())["files"]
    for name, expected in files.items():
        report, _ = sample(name)
        parts = report["steps"]["breakdown"].values()
        assert sum(part or 0 for part in parts) == pytest.approx(report["steps"]["mean_seconds"])
        assert not says(report, "skipped"), name
        if counts := expected["counted"].get("events_by_phase_and_category"):
            kernels = counts.get("X:kernel", 0) + counts.get("X:Kernel", 0)
            assert sum(row["calls"] for row in report["kernels"]) == kernels, name


@needs_samples
@pytest.mark.parametrize("workers", [0, 4])
def test_resnet_samples_match_the_tensorboard_plugin(workers):
    report, expected = sample(f"kineto/resnet50_workers{workers}.json.gz")
    expected = expected["asserted"][0]
    assert report["steps"]["mean_seconds"] * 1e6 == pytest.approx(
        expected["average_step_us"], abs=1
    )
    for part, theirs in ("input", "DataLoader"), ("device_compute", "Kernel"):
        assert percent(report, part) == pytest.approx(expected["percent"][theirs], abs=0.01)
    # The plugin counts a wait for the device as the runtime's.
    waiting = 100 * (report["steps"]["idle_seconds"] or 0) / report["steps"]["mean_seconds"]
    assert percent(report, "other") - waiting == pytest.approx(
        expected["percent"]["Other"], abs=0.01
    )
    assert [(k["name"], k["calls"], micros(k["seconds"])) for k in report["kernels"][:10]] == [
        (name, calls, total) for name, _, calls, total, *_ in expected["top_kernels"]
    ]
    assert [(o["name"], micros(o["device_seconds"])) for o in report["operators"][:10]] == [
        (row["name"], row["device_self_duration"]) for row in expected["top_operators"]
    ]


@needs_samples
@pytest.mark.parametrize(
    ("name", "part", "theirs"),
    [
        ("tf219_cpu_input_bound", "input", "host_wait_input_ms"),
        ("tf219_cpu_compute_bound", "input", "host_wait_input_ms"),
        ("tf2_gpu_multi_worker", "device_compute", "device_compute_ms"),
    ],
)
def test_tensorflow_samples_match_its_overview_page(name, part, theirs):
    report, expected = sample(f"xplane/{name}.xplane.pb")
    expected = expected["reference_run"]
    assert report["steps"]["mean_seconds"] * 1e3 == pytest.approx(
        expected["step_time_ms"]["average"]
    )
    assert percent(report, part) == pytest.approx(expected["percent_of_step_time"][theirs], abs=0.1)
