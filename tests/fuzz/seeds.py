"""Writes the fuzzer's first inputs. Usage: seeds.py FOLDER."""

import gzip
import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path.insert(0, str(TESTS / "python"))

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
seeds = {
    "kineto/steps": kineto(gpu_step(0) + gpu_step(1000)[:4], baseTimeNanoseconds=1, **about),
    "kineto/modules": kineto(layers),
    "kineto/gzip": gzip.compress(kineto(layers)),
    "kineto/annotations": kineto([mark("a", 0, 50), mark("a.b", 5, 20), *layers[2:]]),
    "xspace/host": plane("/host:CPU", host) + plane("Task Environment", {}, profile_start_time=1),
    "xspace/device": plane("/host:CPU", host) + plane("/device:GPU:0", device),
}
seeds |= {f"run/{path.parent.name}": path.read_bytes() for path in TESTS.glob("data/*/*.lwr")}
for name, content in seeds.items():
    path = Path(sys.argv[1], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
