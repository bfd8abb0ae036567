"""Writes the fuzzer's first inputs. Usage: seeds.py FOLDER."""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import jax

TESTS = Path(__file__).parents[1]
sys.path.insert(0, str(TESTS / "python"))

import traces  # noqa: E402
from traces import gpu_step, kineto, mark, module, node, op, plane, tensorflow_step  # noqa: E402

flow = {"cat": "fwdbwd", "id": 1, "pid": 99}
layers = [module("Net_0", 0, 99), module("Linear_0", 9, 30), op("a", 12, 9, 5), node("b", 99, 9, 5)]
layers += [flow | {"ph": "s", "tid": 1, "ts": 12}, flow | {"ph": "f", "tid": 2, "ts": 99}]
about = {"distributedInfo": {"rank": 1}, "deviceProperties": [{"id": 0, "name": "A\u00e9"}]}
host = tensorflow_step(0)
host["python"] += [("f", 200, 600, {"tf_function_call": "traced"})]
host["tf_Compute/1"] += [
    ("ExecutorState::Process", 190, 99, {"id": 3}),
    ("InstantiatedCapturedFunction::Run", 400, 9, {"id": 3}),
    ("k", 215, 5, {"correlation_id": 4}),
]
device = {
    "Stream": [("k", 300, 9, {"correlation_id": 4, "shape": "half", "name": "jvp(a)/b/c"})],
    ("Steps", -559038737): [("0", 300, 9)],
}
image, weight = (1, 3, 8, 8), (4, 3, 3, 3)
settings = "[1, 1]", "[0, 0]", "[1, 1]", "False", "[0, 0]", "1"
shapes = [
    module("Net_0", 0, 99),
    traces.shaped("aten::convolution", 1, 9, image, weight, (4,), *settings),
    traces.shaped("aten::linear", 20, 9, (2, 3), (5, 3), (5,)),
    traces.shaped("aten::addmm", 21, 5, (5,), (2, 3), (3, 5), "1", "1"),
    traces.shaped("aten::_scaled_dot_product_flash_attention", 30, 9, image, image, image),
    traces.shaped(
        "aten::convolution_backward", 40, 9, image, image, weight, "[0]", *settings, "[True, True]"
    ),
    traces.shaped("aten::cat", 50, 9, ([2, 3], [2, 3]), "0"),
]
graph = traces.graph_capture(0, ("gemm", "relu")) + traces.graph_replay(200)
on_gpu = [
    {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "host /device:GPU:0"}},
    {"ph": "M", "pid": 1, "tid": 1, "name": "thread_name", "args": {"name": "Stream #1"}},
    {"ph": "X", "pid": 1, "tid": 1, "ts": 1, "dur": 5, "name": "k", "args": {"tf_op": "a/b:C"}},
]
onnx_kernel = b"""{"cat": "Kernel", "ph": "X", "ts": 16900, "dur": 9, "name": "k",
    "args": {"parent_name": "conv1_kernel_time", "stream": "7"}}]"""
seeds = {
    "kineto/shapes": kineto(shapes),
    "kineto/graph": kineto(graph),
    "kineto/utf16": kineto(layers).decode().encode("utf-16"),
    "xla/device": json.dumps({"traceEvents": [*on_gpu, {}]}).encode(),
    "onnxruntime/device": (traces.SMALL / "onnxruntime.json").read_bytes().rstrip(b"]\n")
    + b","
    + onnx_kernel,
    "kineto/steps": kineto(gpu_step(0) + gpu_step(1000)[:4], baseTimeNanoseconds=1, **about),
    "kineto/modules": kineto(layers),
    "kineto/gzip": gzip.compress(kineto(layers)),
    "kineto/annotations": kineto([mark("a", 0, 50), mark("a.b", 5, 20), *layers[2:]]),
    "xspace/host": plane("/host:CPU", host) + plane("Task Environment", {}, profile_start_time=1),
    "xspace/device": plane("/host:CPU", host) + plane("/device:GPU:0", device),
}
readers = {"tpu.xplane.pb": "xspace", "xla_trace.json": "xla", "onnxruntime.json": "onnxruntime"}
for path in traces.SMALL.iterdir():
    seeds[f"{readers.get(path.name, 'kineto')}/{path.stem}"] = path.read_bytes()
seeds |= {f"run/{path.parent.name}": path.read_bytes() for path in TESTS.glob("data/*/*.lwr")}
logs = (TESTS / "data/power_logs").glob("*.[cl]*")
seeds |= {f"power/{path.stem}": b"power:" + path.read_bytes() for path in logs}
with tempfile.TemporaryDirectory() as folder:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    square, step = jax.numpy.ones((4, 4)), jax.jit(lambda x: jax.numpy.tanh(x @ x))
    step(square)
    with jax.profiler.trace(folder, profiler_options=options):
        step(square).block_until_ready()
    seeds["jax/product"] = b"jax:" + next(Path(folder).rglob("*.xplane.pb")).read_bytes()
for name, content in seeds.items():
    path = Path(sys.argv[1], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
