"""Every kernel of a trace is in a row, and each kind of work is under its own heading."""

import gzip
import json
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerwatt
from traces import (
    SAMPLES,
    SMALL,
    by_name,
    call,
    event,
    graph_capture,
    graph_replay,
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
    small,
)

Report = dict[str, Any]


def device_rows(report: Report) -> dict[str, float]:
    """The microseconds that each row has to itself, where it has any."""
    rows = {f"{row['name']} {row['phase']}": row["self_seconds"] for row in report["layers"]}
    rows |= {row["name"]: row["seconds"] for row in report["outside"]}
    return {name: micros(seconds) for name, seconds in rows.items() if seconds}


def advice_of(report: Report) -> set[str]:
    return {item["kind"] for item in report["advice"]}


def test_a_graph_s_replay_has_a_row() -> None:
    report = small("graph_replay.json")
    assert device_rows(report) == {" forward": 50, "graph": 9000}
    row = by_name(report["outside"])["graph"]
    assert (row["device_seconds"], row["host_seconds"]) == (0.009, 0)
    assert says(report, "99.4% of the device's time is in replays")
    assert "graph" in layerwatt.load(SMALL / "graph_replay.json").table().split("(outside)")[0]


def test_work_outside_any_module_has_the_device_s_time_and_the_host_s(tmp_path: Path) -> None:
    events = [module("Net_0", 0, 10), *launch("a", 2, 100, 40), *launch("b", 20, 140, 7)]
    events += [mark("Optimizer.step#SGD.step", 30, 10), *launch("c", 32, 150, 300)]
    events += [event("kernel", "unlaunched", 500, 2, 7)]
    report = report_of(tmp_path, kineto(events))
    assert device_rows(report) == {" forward": 40, "optimizer": 300, "other": 9}
    assert micros(by_name(report["outside"])["optimizer"]["host_seconds"]) == 10


@given(
    ranges=st.lists(
        st.tuples(
            st.sampled_from([module, mark, op]),
            st.sampled_from(["A_0", "B_0", "MSELoss_0", "Optimizer.step#SGD.step"]),
            st.integers(0, 60),
            st.integers(1, 40),
        ),
        max_size=8,
    ),
    work=st.lists(
        st.tuples(
            st.sampled_from(["cudaLaunchKernel", "cudaGraphLaunch", None]),
            st.sampled_from([("kernel", "k"), ("kernel", "ncclKernel"), ("gpu_memcpy", "Memcpy")]),
            st.integers(1, 50),
            st.integers(0, 1),
        ),
        min_size=1,
        max_size=12,
    ),
)
def test_device_time_is_conserved(tmp_path: Path, ranges: list[Any], work: list[Any]) -> None:
    events = [make(*rest) for make, *rest in ranges]
    for number, (launcher, kind, length, device) in enumerate(work):
        at = 7 * number + 1
        events += [call(launcher, at)] if launcher else []
        events += [event(*kind, at + 3, length, 7 + number % 3, correlation=at, device=device)]
    rows = device_rows(report_of(tmp_path, kineto(events)))
    assert sum(rows.values()) == pytest.approx(sum(one[2] for one in work))


def test_autograd_s_thread_works_for_the_range_that_waits_for_it() -> None:
    assert device_rows(small("range_around_backward.json")) == {"attn(B) forward": 900}


def test_a_node_of_a_known_layer_stays_with_it_under_a_waiting_range(tmp_path: Path) -> None:
    events = [mark("attn", 0, 20), op("aten::mm", 1, 9, 5), mark("backward", 100, 99)]
    events += [node("MmBackward0", 110, 9, 5), *launch("a", 112, 120, 30, tid=2)]
    events += [node("SumBackward0", 130, 9, 6), *launch("b", 132, 150, 4, tid=2)]
    events += [node("SumBackward0", 300, 9, 7), *launch("c", 302, 310, 2, tid=2)]
    rows = device_rows(report_of(tmp_path, kineto(events)))
    assert rows == {"attn backward": 30, "backward forward": 4, "other": 2}


def test_an_all_reduce_outside_nccl_is_a_collective() -> None:
    report = small("custom_allreduce.json")
    parts, step = report["steps"]["breakdown"], report["steps"]["mean_seconds"]
    shares = [round(100 * parts[part] / step) for part in ("device_compute", "collectives")]
    assert shares == [38, 59]


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("void vllm::cross_device_reduce_1stage<__half, 2>(int)", "collectives"),
        ("void tensorrt_llm::twoShotAllReduceKernel<half>()", "collectives"),
        ("multimem_all_gather_kernel", "collectives"),
        ("void deep_ep::intranode::dispatch<8>()", "collectives"),
        ("small_reduce_kernel", "device_compute"),
        ("triton_poi_fused_all_reduce_add_0", "device_compute"),
        ("void at::native::reduce_kernel<512, AllReduceOp>()", "device_compute"),
    ],
)
def test_collectives_are_known_by_name(tmp_path: Path, name: str, part: str) -> None:
    assert parts_of(report_of(tmp_path, kineto([event("kernel", name, 0, 10)]))) == {part: 10}


@pytest.mark.parametrize(
    "name", ["cudaMemcpyAsync", "hipMemcpyWithStream", "cudaStreamSynchronize"]
)
def test_a_blocked_host_is_waiting_and_not_launching(tmp_path: Path, name: str) -> None:
    content = (SMALL / "blocking_copy.json").read_bytes()
    report = report_of(tmp_path, content.replace(b"cudaMemcpyAsync", name.encode()))
    parts = parts_of(report)
    assert micros(report["steps"]["idle_seconds"]) == 8978
    assert parts["kernel_launch"] + parts["host_compute"] < 50
    assert not advice_of(report) & {"launch", "other"}
    assert says(report, "the host waited for a device")


def test_a_tpu_s_copies_and_collectives() -> None:
    report = small("tpu.xplane.pb")
    assert parts_of(report) == {"device_copy": 7000, "device_compute": 1000, "collectives": 2000}
    assert [device["name"] for device in report["trace"]["devices"]] == ["TPU 0"]
    assert sum(device_rows(report).values()) == 10000


def test_a_tpu_s_loop_is_not_counted_beside_its_body(tmp_path: Path) -> None:
    work = [("%while.1 = (s32[], f32[8]{0:T(256)}) while(%t)", 0, 30), ("fusion.2", 0, 20)]
    work += [("all-gather-done.1", 20, 10)]
    report = report_of(tmp_path, plane("/device:TPU:1", {"XLA Ops": work}))
    assert device_rows(report) == {"other": 20, "collectives": 10}


def test_the_profiler_s_own_start_is_in_no_step(tmp_path: Path) -> None:
    host = {"python": [("$profiler.py:101 start_trace", 0, 9000), ("PjitFunction(f)", 9000, 50)]}
    content = plane("/host:CPU", host) + plane("/device:GPU:0", {"Stream": [("k", 9050, 100)]})
    report = report_of(tmp_path, content)
    assert parts_of(report) == {"host_compute": 50, "device_compute": 100}
    assert micros(by_name(report["outside"])["profiler"]["host_seconds"]) == 9000
    assert says(report, "The profiler took 0.009 s")


def test_a_wait_for_an_event_is_no_kernel(tmp_path: Path) -> None:
    events = [event("mtia_ccp_events", name, 0, 10) for name in ("event_wait", "merge")]
    assert list(by_name(report_of(tmp_path, kineto(events))["kernels"])) == ["merge"]


@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize("names", [(None, None), ("gemm", "relu")])
def test_replays_get_the_layers_and_operators_of_their_capture(
    tmp_path: Path, files: int, names: tuple[str, str]
) -> None:
    capture, replays = graph_capture(0, names), graph_replay(1000) + graph_replay(2000)
    for number, events in enumerate([capture, replays] if files == 2 else [capture + replays]):
        (tmp_path / f"{number}.json").write_bytes(kineto(events, distributedInfo={"rank": 0}))
    report = layerwatt.load(tmp_path).to_dict()
    assert device_rows(report) == {"Linear_0 forward": 60, "ReLU_0 forward": 8}
    product = by_name(report["operators"])["aten::mm"]
    assert (micros(product["device_seconds"]), product["macs"]) == (60, 2 * 30)
    assert layers_of(report)["Linear_0", "forward"]["macs"] == 2 * 30
    assert report["steps"]["count"] == 1


@pytest.mark.parametrize(
    "events",
    [
        graph_capture(0) + graph_capture(200) + graph_replay(1000),
        graph_capture(0, ("gemm", "gelu")) + graph_replay(1000),
        graph_capture(0) + graph_replay(1000, streams=(7, 8)),
    ],
    ids=["two captures fit", "other kernels", "no order and no names"],
)
def test_a_replay_is_not_guessed_at(tmp_path: Path, events: list[Any]) -> None:
    report = report_of(tmp_path, kineto(events))
    assert device_rows(report) == {"graph": 34}
    assert layers_of(report)["Linear_0", "forward"]["macs"] == 0


def sample(name: str) -> Report:
    return layerwatt.load(SAMPLES / "trace_data" / name).to_dict()


def milliseconds(report: Report, *parts: str) -> float:
    steps = report["steps"]
    return 1e3 * steps["count"] * sum(steps["breakdown"][part] for part in parts)


@needs_samples
@pytest.mark.parametrize(
    ("name", "kernels", "busy"),
    [
        ("kineto/vllm_decode_graph.json.gz", 425, 10.675),
        ("kineto/sglang_decode.json.gz", 555, 9.76),
        ("kineto/b200_eager.json.gz", 768, 10.79),
        ("kineto/compile_triton.json.gz", 12, 12.549),
        ("xplane/jax_te_attn.xplane.pb", 150, 12.13),
    ],
)
def test_samples_have_all_their_kernels(name: str, kernels: int, busy: float) -> None:
    report = sample(name)
    assert sum(row["calls"] for row in report["kernels"]) == kernels
    (device,) = report["trace"]["devices"]
    steps = report["steps"]["count"] * report["steps"]["mean_seconds"]
    assert 1e3 * device["utilisation"] * steps == pytest.approx(busy, abs=0.006)
    if name.startswith("kineto"):
        events = json.loads(gzip.decompress((SAMPLES / "trace_data" / name).read_bytes()))
        kinds = ("kernel", "gpu_memcpy", "gpu_memset")
        total = sum(one["dur"] for one in events["traceEvents"] if one.get("cat") in kinds)
        assert sum(device_rows(report).values()) == pytest.approx(total)


@needs_samples
def test_samples_have_the_right_headings() -> None:
    sglang = sample("kineto/sglang_decode.json.gz")
    assert 1e3 * sglang["steps"]["idle_seconds"] == pytest.approx(463, abs=1)
    assert milliseconds(sglang, "kernel_launch", "host_compute") < 5

    assert device_rows(sample("kineto/b200_eager.json.gz"))["collectives"] == pytest.approx(
        2120 + 22,
        abs=1,  # The all-reduce, and an all-gather of NCCL.
    )

    jax = sample("xplane/jax_te_attn.xplane.pb")
    assert by_name(jax["outside"])["profiler"]["host_seconds"] == pytest.approx(9.7, abs=0.05)
    assert jax["steps"]["mean_seconds"] < jax["seconds"] - 9.6

    kernels = by_name(sample("kineto/mtia_inference.json.gz")["kernels"])
    assert "merge" in kernels
    assert "event_wait" not in kernels

    tpu = sample("xplane/tpu_inference_2.xplane.pb")
    assert [device["name"] for device in tpu["trace"]["devices"]] == [f"TPU {i}" for i in range(4)]
    total = sum(device_rows(tpu).values()) / 1e6
    copies = total - sum(row["seconds"] for row in tpu["kernels"])
    assert (total, copies) == pytest.approx((315, 304), abs=1)


@needs_samples
def test_vllm_s_capture_names_its_replay(tmp_path: Path) -> None:
    for part in "capture", "graph":
        name = f"vllm_decode_{part}.json.gz"
        (tmp_path / name).symlink_to(SAMPLES / "trace_data/kineto" / name)
    alone = sample("kineto/vllm_decode_graph.json.gz")
    replay = by_name(alone["outside"])["graph"]["seconds"]
    both = layerwatt.load(tmp_path).to_dict()
    assert "graph" not in by_name(both["outside"])
    assert both["steps"]["mean_seconds"] == alone["steps"]["mean_seconds"]

    def with_operator(report: Report) -> float:
        return sum(row["device_seconds"] for row in report["operators"])

    capture = sample("kineto/vllm_decode_capture.json.gz")
    gained = with_operator(both) - with_operator(alone) - with_operator(capture)
    assert 0.9 * replay < gained <= replay * (1 + 1e-9)
