"""Writes small traces in both formats, from the formats' descriptions."""

import json
from pathlib import Path

import pytest

import layerwatt

SAMPLES = Path(__file__).parents[3] / "shared/data"
SMALL = Path(__file__).parents[1] / "data/traces"
needs_samples = pytest.mark.skipif(
    not (SAMPLES / "trace_data").is_dir(), reason="the sample traces are not beside the checkout"
)


def event(category, name, ts, dur, tid=1, **args):
    args = {key.replace("_", " "): value for key, value in args.items()}
    on_device = category.lower() in ("kernel", "gpu_memcpy", "gpu_user_annotation", "memcpy")
    pid = args.get("device", 0) if on_device else 99
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def op(name, ts, dur, sequence=None):
    links = {} if sequence is None else {"Sequence number": sequence, "Fwd thread id": 0}
    return event("cpu_op", name, ts, dur, **links)


def node(name, ts, dur, sequence, tid=2):
    return event("cpu_op", name, ts, dur, tid, Sequence_number=sequence, Fwd_thread_id=1)


def mark(name, ts, dur):
    return event("user_annotation", name, ts, dur)


def module(name, ts, dur, tid=1):
    return event("python_function", f"nn.Module: {name}", ts, dur, tid)


def launch(name, at, ts, dur, tid=1, stream=7, category="kernel", device=0):
    """A runtime call of 1 µs, and its device work."""
    link = int(at * 10) * 4 + tid
    return [
        event("cuda_runtime", "cudaLaunchKernel", at, 1, tid, correlation=link),
        event(category, name, ts, dur, stream, correlation=link, device=device),
    ]


def call(name, at, length=1, tid=1, **args):
    """A runtime call whose correlation id is its start."""
    return event("cuda_runtime", name, at, length, tid, correlation=at, **args)


def shaped(name, ts, dur, *inputs):
    """An operator as `record_shapes` gives it. A tuple is a tensor's shape, and text a value."""
    return event(
        "cpu_op",
        name,
        ts,
        dur,
        Input_Dims=[one if isinstance(one, tuple) else [] for one in inputs],
        Input_type=["float" if isinstance(one, tuple) else "Scalar" for one in inputs],
        Concrete_Inputs=["" if isinstance(one, tuple) else one for one in inputs],
    )


def graph_capture(at, names=(None, None)):
    """Captures a product in the layer `Linear_0`, and then an activation in `ReLU_0`."""
    first, second = ({"kernel": name} if name else {} for name in names)
    return [
        call("cudaStreamBeginCapture", at),
        module("Net_0", at + 5, 90),
        module("Linear_0", at + 10, 30),
        shaped("aten::mm", at + 12, 20, (2, 3), (3, 5)),
        call("cudaLaunchKernel", at + 15, **first),
        module("ReLU_0", at + 50, 30),
        shaped("aten::relu", at + 52, 20, (2, 5)),
        call("cudaLaunchKernel", at + 55, **second),
        call("cudaStreamEndCapture", at + 99),
    ]


def graph_replay(at, streams=(7, 7)):
    return [
        call("cudaGraphLaunch", at),
        event("kernel", "gemm", at + 10, 30, streams[0], correlation=at, device=0),
        event("kernel", "relu", at + 40, 4, streams[1], correlation=at, device=0),
    ]


def kineto(events, **members):
    return json.dumps({"schemaVersion": 1, "traceEvents": events, **members}, indent=1).encode()


def report_of(folder, content, name="trace"):
    (folder / name).write_bytes(content)
    return layerwatt.load(folder / name).to_dict()


def small(name):
    return layerwatt.load(SMALL / name).to_dict()


def by_name(rows):
    return {row["name"]: row for row in rows}


def layers_of(report):
    return {(row["name"], row["phase"]): row for row in report["layers"]}


def micros(seconds):
    return round(seconds * 1e6, 6)


def parts_of(report):
    """The parts of a step that are not zero, in microseconds."""
    return {part: micros(time) for part, time in report["steps"]["breakdown"].items() if time}


def says(report, text):
    return any(text in warning for warning in report["warnings"])


def assert_conserved(report):
    parts = [row["self_joules"] for row in report["layers"]]
    parts += [row["joules"] for row in report["outside"]]
    assert sum(part or 0 for part in parts) == pytest.approx(report["energy"]["joules"])


def varint(number):
    number &= 2**64 - 1
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def plane(name, lines, **own):
    """`lines` maps a name, or a name and an id, to events: (name, µs, µs, stats)."""
    types, stat_types = {}, {}

    def stats(number, values):
        return b"".join(
            field(
                number,
                field(1, stat_types.setdefault(key, len(stat_types) + 1))
                + field(4 if isinstance(value, int) else 5, value),
            )
            for key, value in values.items()
        )

    body = field(2, name)
    for index, (line, events) in enumerate(lines.items()):
        title, number = line if isinstance(line, tuple) else (line, index + 1)
        written = field(1, number) + field(2, title) + field(3, 5000)
        for what, start, length, *more in events:
            one = field(1, types.setdefault(what, len(types) + 1))
            one += field(2, int(start * 1e6)) + field(3, int(length * 1e6))
            written += field(4, one + stats(4, more[0] if more else {}))
        body += field(3, written)
    ending = stats(6, own)
    for number, table in ((4, types), (5, stat_types)):
        for text, key in table.items():
            body += field(number, field(1, key) + field(2, field(1, key) + field(2, text)))
    return field(1, body + ending)


LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def gpu_step(at):
    return [
        mark("ProfilerStep#1", at, 1000),
        mark(LOADER, at, 300),
        op("aten::copy_", at + 300, 50),
        *launch("Memcpy HtoD", at + 310, at + 320, 30, category="gpu_memcpy"),
        op("aten::mm", at + 350, 50),
        *launch("ampere_fp16_gemm", at + 360, at + 400, 100),
        *launch("add", at + 370, at + 500, 300),
        *launch("ncclDevKernel_AllReduce", at + 380, at + 700, 200, stream=8),
        event("gpu_user_annotation", "ProfilerStep#1", at + 320, 680, 7),
    ]


def tensorflow_step(at):
    return {
        "python": [
            ("train", at, 1000, {"_r": 1}),
            ("IteratorGetNextOp::DoCompute", at, 200),
            ("EagerExecute", at + 900, 20, {"eager_op": "Mul", "is_func": 0}),
        ],
        "tf_Compute/1": [
            ("net/dense/BiasAdd/ReadVariableOp:ReadVariableOp", at + 200, 10),
            ("net/dense/MatMul:MatMul", at + 210, 40),
            ("gradient_tape/net/dense/MatMul/MatMul:MatMul", at + 250, 20),
            ("adam/Mul:Mul", at + 270, 10),
        ],
        "tf_data_private_threadpool/2": [("PyFunc:PyFunc", at, 1000)],
    }
