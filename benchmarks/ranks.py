"""Times one report on 32 to 256 synthetic ranks, eight to a host.

Each rank's file is written here, in the run format: 25 steps of 12 layers over one second, and a
counter that the host's ranks share and that moves every 10 ms.
"""

import json
import struct
import sys
import tempfile
import time
import zlib
from pathlib import Path

import layerwatt

MS = 1_000_000
STEPS, STEP, LAYERS, WATTS = 25, 40 * MS, 12, 200
END = STEPS * STEP
COLLECTIVE = 4 * 11 + 3


def varints(*numbers: int) -> bytes:
    out = bytearray()
    for number in numbers:
        left = number
        while left > 127:
            out.append(left & 127 | 128)
            left >>= 7
        out.append(left)
    return bytes(out)


def sealed(data: bytes) -> bytes:
    return data + struct.pack("<I", zlib.crc32(data))


def chunk(kind: int, payload: bytes, begin: int = 0, end: int = 0) -> bytes:
    header = struct.pack("<HHIqqI", kind, 1, len(payload), begin, end, zlib.crc32(payload))
    return sealed(b"\xc7LWC" + header) + payload


def rank_file(rank: int, size: int) -> bytes:
    host = f"host-{rank // 8}"
    start = {
        "unix_start_ns": 0,
        "host": host,
        "pid": rank,
        "member": {"job": "benchmark", "rank": rank, "world_size": size, "boot_id": host},
        "counters": [{"name": "package-0", "unit": "uJ", "origin": "", "twin_group": ""}],
    }
    layers: list[dict[str, object]] = [{"id": 0, "name": "", "type": "Net"}]
    layers += [
        {"id": i, "name": str(i), "type": "Linear", "parent": 0} for i in range(1, LAYERS + 1)
    ]
    each = (3 if rank == 5 else 2) * MS
    step = varints(0, 0)
    step += b"".join(varints(4 * i << 3, 0, 1, each) for i in range(1, LAYERS + 1))
    step += varints(1, 0, COLLECTIVE << 3, 0, 1, STEP - LAYERS * each, 2, 0)
    readings = varints(1, 0, 0, 0) + varints(1, 10 * MS, MS // 10, WATTS * 10_000) * (
        END // MS // 10 + 2
    )
    return (
        sealed(b"\x89LWRUN\r\n" + struct.pack("<I", 1))
        + chunk(1, json.dumps(start).encode())
        + chunk(2, json.dumps(layers).encode())
        + chunk(4, readings, 0, END)
        + chunk(3, varints(0) + step * STEPS, 0, END)
        + chunk(6, b"", END, END)
    )


def main() -> None:
    print("ranks  CPU seconds  ms a rank")
    for size in map(int, sys.argv[1:] or (32, 64, 128, 256)):
        with tempfile.TemporaryDirectory() as folder:
            for rank in range(size):
                Path(folder, f"process-{rank}.lwr").write_bytes(rank_file(rank, size))
            began = time.process_time()
            report = layerwatt.load(folder).to_dict()
            seconds = time.process_time() - began
        joules = WATTS * size / 8
        if report["straggler"]["rank"] != 5 or abs(report["energy"]["joules"] / joules - 1) > 0.02:
            sys.exit(f"The report on {size} ranks is wrong.")
        print(f"{size:5}  {seconds:11.2f}  {1000 * seconds / size:9.1f}")


if __name__ == "__main__":
    main()
