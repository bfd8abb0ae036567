"""Each tool's trace is read however it was saved, and any other file is called unsupported."""

import gzip
import io
import json
import pickle
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerwatt
from traces import SMALL, by_name, event, kineto, layers_of, micros, report_of, says, small


def seconds_of(report: dict[str, Any]) -> dict[str, float]:
    return {row["name"]: micros(row["seconds"]) for row in report["layers"]}


def test_ids_may_be_written_as_floats(tmp_path: Path) -> None:
    report = small("correlation_as_float.json")
    whole = (SMALL / "correlation_as_float.json").read_bytes().replace(b".0", b"")
    assert report == report_of(tmp_path, whole)
    assert seconds_of(report)["encoder"] > 0


def test_tensorflow_s_json() -> None:
    report = small("xla_trace.json")
    assert (report["steps"]["count"], report["steps"]["mean_seconds"]) == (1, 0.001)
    assert seconds_of(report) == {"": 500, "dense": 500}
    assert report["trace"]["framework"] == "tensorflow"
    assert [one["code"] for one in report["diagnostics"]] == ["trace_no_kernels"]


def test_tensorflow_s_json_of_a_gpu(tmp_path: Path) -> None:
    def named(kind: str, name: str, pid: int, tid: int = 0) -> dict[str, Any]:
        return {"ph": "M", "pid": pid, "tid": tid, "name": kind, "args": {"name": name}}

    work = {"ph": "X", "pid": 1, "ts": 0, "dur": 30}
    events = [
        named("process_name", "worker /device:GPU:0", 1),
        named("thread_name", "Stream #1(Compute)", 1, 1),
        named("thread_name", "TensorFlow Ops", 1, 2),
        work | {"tid": 1, "name": "gemm", "args": {"tf_op": "net/dense/MatMul:MatMul"}},
        work | {"tid": 2, "name": "MatMul"},
        {},
    ]
    report = report_of(tmp_path, gzip.compress(json.dumps({"traceEvents": events}).encode()))
    assert list(by_name(report["kernels"])) == ["gemm"]
    assert seconds_of(report) == {"": 30, "dense": 30}


def test_onnx_runtime_s_profile() -> None:
    report = small("onnxruntime.json")
    assert (report["steps"]["count"], report["steps"]["mean_seconds"]) == (1, 0.001)
    assert seconds_of(report) == {"": 900, "conv1": 800, "relu1": 100}
    assert layers_of(report)["conv1", "forward"]["type"] == "Conv"
    assert report["trace"]["framework"] == "onnxruntime"


def test_a_real_session_of_onnx_runtime_gives_its_own_node_times(tmp_path: Path) -> None:
    make = onnx.helper
    nodes = [
        make.make_node("MatMul", ["x", "x"], ["y"], name="/block/fc/MatMul"),
        make.make_node("Softmax", ["y"], ["z"], name="/block/Softmax"),
    ]
    x, z = (make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [99, 99]) for name in "xz")
    graph = make.make_graph(nodes, "net", [x], [z])
    model = make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "profile")
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    for _ in range(3):
        session.run(None, {"x": np.ones((99, 99), np.float32)})
    path = Path(session.end_profiling())
    own: Counter[str] = Counter()
    for one in json.loads(path.read_text()):
        own[one["name"].removesuffix("_kernel_time")] += one["dur"]

    report = layerwatt.load(path).to_dict()
    seconds = seconds_of(report)
    assert seconds["block.fc.MatMul"] == pytest.approx(own["/block/fc/MatMul"], abs=3)
    assert seconds["block.Softmax"] == pytest.approx(own["/block/Softmax"], abs=3)
    assert {row["calls"] for row in report["layers"]} == {report["steps"]["count"]} == {3}
    assert 3 * micros(report["steps"]["mean_seconds"]) == pytest.approx(own["model_run"], abs=3)


def with_floats(value: Any) -> Any:
    """As pandas leaves whole numbers."""
    if isinstance(value, dict):
        return {key: with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_floats(item) for item in value]
    return float(value) if type(value) is int else value


@given(
    path=st.sampled_from(sorted(SMALL.glob("*.json"))),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    indent=st.sampled_from([None, 4, "\t"]),
    blank_lines=st.integers(0, 3),
    sort_keys=st.booleans(),
    floats=st.booleans(),
)
def test_a_trace_may_be_saved_in_any_way(
    tmp_path: Path,
    path: Path,
    encoding: str,
    newline: str,
    indent: int | str | None,
    blank_lines: int,
    sort_keys: bool,
    floats: bool,
) -> None:
    trace = json.loads(path.read_text())
    text = json.dumps(with_floats(trace) if floats else trace, indent=indent, sort_keys=sort_keys)
    text = ("\n" * blank_lines + text + "\n" * blank_lines).replace("\n", newline)
    mark = "\ufeff" if encoding.startswith("utf-16") else ""
    assert report_of(tmp_path, (mark + text).encode(encoding)) == small(path.name)


def test_utf_16_of_any_length_keeps_its_names(tmp_path: Path) -> None:
    name = "\u5c42\U0001f600" * 50
    text = json.dumps([event("kernel", name, i, 1) for i in range(3000)], ensure_ascii=False)
    report = report_of(tmp_path, text.encode("utf-16"))
    assert [(row["name"], row["calls"]) for row in report["kernels"]] == [(name, 3000)]
    assert says(report_of(tmp_path, text.encode("utf-16")[:100_001]), "cut short")


def zipped() -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("trace.json", kineto([event("kernel", "k", 0, 1)]))
    return archive.getvalue()


def viewer_trace(**more: str) -> bytes:
    span = {"ph": "X", "name": "main", "pid": 1, "tid": 1, "ts": 0, "dur": 5}
    return json.dumps({"traceEvents": [span | more]}).encode()


FOREIGN: dict[str, Callable[[], bytes]] = {
    "viztracer": lambda: viewer_trace(cat="fee"),
    "no categories": viewer_trace,
    "begin and end": lambda: viewer_trace(ph="B", cat="v8"),
    "JSON lines": lambda: b'{"Type": 79, "CudaEvent": {}}\n{"Type": 80}\n',
    "a list of records": lambda: b'[{"name": "conv", "averageMs": 0.2}]',
    "a large JSON": lambda: b'{"samples": [' + b"1," * 9_000_000 + b"1]}",
    "a deep JSON": lambda: b'{"root": ' + b'{"children": [' * 99 + b"]}" * 99 + b"}",
    "Nsight Systems": lambda: b"NVIDIA Tegra Profiler Report \0\1\2",
    "SQLite": lambda: b"SQLite format 3\0" + bytes(99),
    "a CSV": lambda: b"Name,Calls,TotalDurationNs\ngemm,1,5\n",
    "a pickle": lambda: pickle.dumps({"segments": []}),
    "Perfetto": lambda: b"\n\x06\x40\x01\x50\x01\x68\x01" * 9,
    "pprof": lambda: gzip.compress(b"\n\x04\x08\x01\x10\x02" * 9),
    "a zip file": zipped,
}


@pytest.mark.parametrize("tool", FOREIGN)
def test_another_tool_s_file_is_unsupported_and_not_damaged(tmp_path: Path, tool: str) -> None:
    with pytest.raises(ValueError, match=r"is unsupported.*export_chrome_trace") as refusal:
        report_of(tmp_path, FOREIGN[tool]())
    assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")
