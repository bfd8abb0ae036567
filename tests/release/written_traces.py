"""The traces and power logs that a release stores. They are written, not recorded."""

import gzip
import random
from pathlib import Path

from traces import (
    LOADER,
    gpu_step,
    kineto,
    launch,
    mark,
    module,
    node,
    op,
    plane,
    tensorflow_step,
)

MS = 1000  # A trace's times are in microseconds.
IDLE_WATTS = 50


def save(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(gzip.compress(content, mtime=0))


def save_power_log(name, bursts, rng):
    """A noisy reading every 2 ms. Each burst is a start, a length and watts."""
    rows = ["t_s,power_w"]
    for at in range(-20 * MS, max(start + length for start, length, _ in bursts) + 40 * MS, 2 * MS):
        watts = next((w for start, length, w in bursts if 0 <= at - start < length), IDLE_WATTS)
        rows.append(f"{at / 1e6:.3f},{watts + rng.gauss(0, 1):.1f}")
    Path(name).write_text("\n".join(rows) + "\n")


def training(rng, marked):
    """Nested modules, a loss, a backward pass, a collective and an optimizer, on one GPU."""
    events, bursts, at, pair_start = [], [], 0, 0

    def kernel(name, offset, watts, **options):
        nonlocal free
        start, length = free + rng.randrange(3 * MS), rng.randrange(3 * MS, 12 * MS)
        events.extend(launch(name, host + offset, start, length, **options))
        bursts.append((start, length, watts))
        free = start + length

    for step in range(10):
        host, sequence = at + rng.randrange(8 * MS, 14 * MS), 10 * step
        free = host + MS
        events += [mark(LOADER, at, host - at), op("aten::copy_", host, 20)]
        kernel("Memcpy HtoD", 5, 70, category="gpu_memcpy")
        events += [module("Net_0", host + 30, 170), module("Block_0", host + 40, 100)]
        events += [module("Linear_0", host + 50, 40), op("aten::addmm", host + 55, 30, sequence)]
        kernel("ampere_sgemm", 60, 300)
        events += [module("ReLU_0", host + 100, 30), op("aten::relu", host + 105, 20, sequence + 1)]
        kernel("relu", 110, 120)
        events += [module("Linear_1", host + 150, 40), op("aten::mm", host + 155, 30, sequence + 2)]
        kernel("ampere_sgemm", 160, 300)
        events += [
            module("MSELoss_0", host + 210, 30),
            op("aten::mse", host + 215, 9, sequence + 3),
        ]
        kernel("mse", 220, 100)
        for place, name in enumerate(("MseLoss", "Mm", "Relu", "Addmm")):
            events.append(
                node(f"{name}Backward0", host + 300 + 50 * place, 40, sequence + 3 - place)
            )
            kernel(f"{name.lower()}_backward", 310 + 50 * place, 150 + 40 * place, tid=2)
        kernel("ncclDevKernel_AllReduce", 520, 90, stream=8)
        events += [
            mark("Optimizer.step#SGD.step", host + 600, 50),
            op("aten::add_", host + 610, 20),
        ]
        kernel("sgd", 615, 180)
        if marked and step % 2:  # The marks and the optimizer disagree about what a step is.
            events.append(mark(f"ProfilerStep#{step // 2}", pair_start, free - pair_start))
        pair_start, at = at, free
    return kineto(events), bursts


def tensorflow(rng, on_device):
    host, device, bursts, at = {}, [], [], 0
    for step in range(10):
        scale = rng.randrange(30, 60)
        for line, events in tensorflow_step(0).items():
            host.setdefault(line, []).extend(
                (name, at + start * scale, length * scale, *more)
                for name, start, length, *more in events
            )
        bursts.append((at + 200 * scale, 80 * scale, 110))
        if on_device:
            link, first = {"correlation_id": step + 1}, rng.randrange(150, 350) * scale
            host["tf_Compute/1"].append(("gemm", at + 215 * scale, 5, link))
            scope = {"name": "jit(f)/transpose(jvp(net))/dense/dot"}
            work = [(at + 300 * scale, first, 280), (at + 700 * scale, 150 * scale, 160)]
            device += [("gemm", *work[0][:2], link), ("fusion", *work[1][:2], scope)]
            bursts[-1:] = work
        at += 1000 * scale
    content = plane("/host:CPU", host)
    if on_device:
        content += plane("/device:GPU:0", {"Stream #1(Compute)": device})
    return content, bursts


def write_all():
    rng = random.Random(0)
    for name, (content, bursts) in {
        "kineto.json": training(rng, marked=True),
        "xspace-host.xplane.pb": tensorflow(rng, on_device=False),
        "xspace-device.xplane.pb": tensorflow(rng, on_device=True),
    }.items():
        save(f"{name}.gz", content)
        save_power_log(f"{name.partition('.')[0]}-power.csv", bursts, rng)
    save("kineto-unmarked.json.gz", training(rng, marked=False)[0])
    annotated = [mark("encoder", 0, 50), mark("encoder.0", 5, 20), op("aten::mm", 6, 5, 1)]
    save("kineto-annotated.json.gz", kineto([*annotated, node("MmBackward0", 60, 9, 1)]))
    for rank in range(2):
        events = [one for step in range(3) for one in gpu_step(1000 * step + 20 * rank)]
        events += launch("late", 2500, 2900, 50 + 100 * rank)
        save(f"kineto-ranks/{rank}.json.gz", kineto(events, distributedInfo={"rank": rank}))
