"""Pins the layerwatt on the path as a release, in tests/data/releases/VERSION.

    python tests/release/record.py inputs     the runs, traces and power logs
    python tests/release/record.py expected   what it makes of them, for test_golden.py
    python tests/release/record.py api        its public interface, for test_released_api.py

Run all three once, with a build of the release that has the stand-ins (`make test` makes one).
A release's folder is never recorded again: a corrected result is listed in test_golden.py.
"""

import gzip
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

HERE = Path(__file__).resolve().parent
HELPERS = HERE.parent / "python"
sys.path.insert(0, str(HELPERS))

import written_traces  # noqa: E402

import golden  # noqa: E402
import layerwatt  # noqa: E402
import released_api  # noqa: E402
from command_line import PROGRAM, environment  # noqa: E402

PREAMBLE_BYTES = 16
CHUNK = struct.Struct("<4sHHIqqI")  # As in docs/run-format.md, up to the header's own checksum.
START, NOTES, ATTACHMENT = 1, 5, 8


def anonymise(path, host, sysfs):
    """Takes this machine's name and paths out of a run file."""
    data, offset = path.read_bytes(), PREAMBLE_BYTES
    pieces = [data[:offset]]
    while offset < len(data):
        marker, kind, version, size, begin, end, _ = CHUNK.unpack_from(data, offset)
        offset += CHUNK.size + 4 + size
        payload = data[offset - size : offset]
        if kind in (START, NOTES):
            payload = re.sub(re.escape(sysfs.encode()) + rb"(/counting-\d+)?", b"/sys", payload)
        if kind == START:
            start = json.loads(payload) | {"host": host}
            if member := start.get("member"):
                member["boot_id"] = f"boot-of-{host}"
                if member.get("launch"):
                    member["launch"] = "launch"
            payload = json.dumps(start).encode()
        elif kind == ATTACHMENT and payload.startswith(b"operators\0"):
            line, _, packed = payload.partition(b"\n")
            trace = json.loads(gzip.decompress(packed))
            kept = ("schemaVersion", "baseTimeNanoseconds", "distributedInfo", "traceEvents")
            text = json.dumps({key: trace[key] for key in kept if key in trace})
            payload = line + b"\n" + gzip.compress(text.encode(), mtime=0)
        header = CHUNK.pack(marker, kind, version, len(payload), begin, end, zlib.crc32(payload))
        pieces += [header, struct.pack("<I", zlib.crc32(header)), payload]
    path.write_bytes(b"".join(pieces))


def record_inputs():
    written_traces.write_all()
    with tempfile.TemporaryDirectory() as scratch:
        for link, name in ("libcuda.so.1", "cuda.so"), ("libnvidia-ml.so.1", "nvml.so"):
            Path(scratch, link).symlink_to(PROGRAM.parents[1] / "stand_ins" / name)
        env = environment(
            PYTHONPATH=os.pathsep.join([str(HELPERS), str(Path(layerwatt.__file__).parents[1])]),
            LAYERWATT_SYSFS=scratch,
            CUDA_VISIBLE_DEVICES="",
            GLOO_SOCKET_IFNAME="lo",
        )
        gpu = {"LD_LIBRARY_PATH": scratch, "NVML_STAND_IN": "watts=50", "CUDA_VISIBLE_DEVICES": "0"}
        job = [sys.executable, HERE / "jobs.py"]
        subprocess.run([*job, "cpu"], env=env, check=True)
        subprocess.run([*job, "gpu"], env=env | gpu, check=True)
        subprocess.run([PROGRAM, "run", "-o", "command.lw", *job, "unchanged"], env=env, check=True)
    for path in Path().glob("*.lw/.job"):
        path.unlink()
    for path in Path().glob("*.lw/*.lwr"):
        host = "host-b" if path == Path("two-hosts.lw/process-1.lwr") else "host-a"
        anonymise(path, host, scratch)
    shutil.copytree("ranks.lw", "killed-rank.lw")
    killed = Path("killed-rank.lw/process-1.lwr")
    os.truncate(killed, killed.stat().st_size * 3 // 4)


def load(path, *outputs, **options):
    return {"load": {"path": path, **options}, "outputs": ["json", *outputs]}


def isolate(beside, *outputs):
    stored = {"path": "isolate.lw", "replays": "isolate.json", "beside": beside}
    return {"isolate": stored, "outputs": ["json", *outputs]}


def command(words):
    return {"command": words.split()}


ALL = ("table", "csv", "passes", "tensorboard", "perfetto")
CASES = {
    "run": load("training.lw", *ALL),
    "run-estimated": load("estimated.lw", "table"),
    "run-repriced": load("estimated.lw", watts_per_core=3, grid={"grams_per_kwh": 50, "pue": 1.4}),
    "run-sampled": load("sampled.lw", "table", "passes"),
    "run-inference": load("inference.lw"),
    "run-marks": load("marks.lw", "table", "perfetto"),
    "run-gpu": load("gpu.lw", "table", "passes", "perfetto"),
    "run-cpp": load("cpp.lw", "table"),
    "run-tensorflow": load("tensorflow.lw", "passes"),
    "window": load("window.lw", "passes", "perfetto"),
    "window-gpu": load("gpu-window.lw", *ALL),
    "kineto": load("kineto.json.gz", "passes"),
    "kineto-power": load("kineto.json.gz", *ALL, power="kineto-power.csv"),
    "kineto-unmarked": load("kineto-unmarked.json.gz"),
    "kineto-annotated": load("kineto-annotated.json.gz"),
    "kineto-ranks": load("kineto-ranks", "table", "perfetto"),
    "xspace-host": load("xspace-host.xplane.pb.gz", "table"),
    "xspace-host-power": load("xspace-host.xplane.pb.gz", power="xspace-host-power.csv"),
    "xspace-device": load("xspace-device.xplane.pb.gz"),
    "xspace-device-power": load(
        "xspace-device.xplane.pb.gz", "passes", power="xspace-device-power.csv", power_window_ms=2
    ),
    "ranks": load("ranks.lw", *ALL),
    "ranks-missing": load("ranks.lw/process-1.lwr"),
    "ranks-killed": load("killed-rank.lw"),
    "ranks-two-hosts": load("two-hosts.lw"),
    "ranks-command": load("command.lw"),
    "isolate": isolate("isolate-beside.lw", "table", "csv"),
    "isolate-alone": isolate(None),
    "report-options": command("report training.lw --depth 1 --sort energy --ascii --pue 2"),
    "compare": command("compare sampled.lw training.lw --format json"),
    "compare-table": command("compare sampled.lw training.lw --fail-above 5"),
    "compare-traces": command("compare kineto.json.gz kineto-unmarked.json.gz --format json"),
    "compare-sources": command("compare estimated.lw training.lw"),
    **{
        f"sample-{path.stem}": load(f"../../{path.name}", "table")
        for path in sorted(golden.RELEASES.parent.glob("*.lw"))
    },
}


def dumps(value):
    """JSON with a line for each row, and ten digits of each number, to keep the files small."""

    def lines(value, indent):
        inner = value.values() if isinstance(value, dict) else value
        is_short = len(text := json.dumps(value, ensure_ascii=False, separators=(",", ":"))) < 250
        if is_short or not isinstance(value, (dict, list)):
            return text
        if isinstance(value, dict) and not any(isinstance(one, (dict, list)) for one in inner):
            return text
        keys = [f"{json.dumps(key)}:" for key in value] if isinstance(value, dict) else None
        rows = [lines(one, indent + " ") for one in inner]
        rows = map("".join, zip(keys, rows, strict=True)) if keys else rows
        return f"{text[0]}\n{indent} " + f",\n{indent} ".join(rows) + text[-1]

    rounded = json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.10g}"))
    return lines(rounded, "") + "\n"


def record_expected():
    Path("expected").mkdir()
    for name, case in CASES.items():
        stored = {"case": case, "expected": golden.outputs_of(case)}
        Path("expected", f"{name}.json").write_text(dumps(stored))


# For each command line, the options to try in it. OUTPUT is a new path.
OPTIONS = {
    "": "--version, --help, -h",
    "run true": "-h, --help, --sample 0.5, -o OUTPUT, --output OUTPUT, --output=OUTPUT, --",
    "report estimated.lw": (
        "-h, --help, --format table, --format json, --format csv, --format html, "
        "--format perfetto, --format=json, -o OUTPUT, --output OUTPUT, --depth 0, --sort model, "
        "--sort energy, --sort time, --ascii, --watts-per-core 1, --grams-per-kwh 1, --pue 2, "
        "--price-per-kwh 1, --"
    ),
    "report kineto.json.gz": "--power kineto-power.csv",
    "report kineto.json.gz --power kineto-power.csv": "--power-window-ms 20",
    "compare sampled.lw training.lw": (
        "-h, --help, --fail-above 5, --fail-above 500, --format table, --format json, --ascii"
    ),
    "devices": "-h, --help",
}


def record_api():
    tried = {line: options.split(", ") for line, options in OPTIONS.items()}
    commands = dict.fromkeys(line.split()[0] for line in OPTIONS if line)
    helps = {name: released_api.flags_in_help(name) for name in commands}
    for name, flags in helps.items():
        words = " ".join(text for line, text in OPTIONS.items() if line.startswith(name))
        if untried := set(flags) - set(words.replace(",", " ").split()):
            sys.exit(f"Add {', '.join(sorted(untried))} to the OPTIONS of {name}.")
    api = {
        "help": helps,
        "options": {
            line: {one: released_api.describe_options(line.split(), one.split()) for one in options}
            for line, options in tried.items()
        },
        "keys": released_api.describe_live_results(),
        "modules": {
            name: released_api.describe_module(name) for name in released_api.public_modules()
        },
    }
    Path("api.json").write_text(dumps(api))


if __name__ == "__main__":
    steps = {"inputs": record_inputs, "expected": record_expected, "api": record_api}
    if len(sys.argv) != 2 or sys.argv[1] not in steps:
        sys.exit(__doc__)
    folder = golden.RELEASES / layerwatt.__version__
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    steps[sys.argv[1]]()
