"""Fails if a test was skipped for a reason that is not expected on this machine.

Usage: check_skips.py JUNIT_FILE...

A skip is how a missing package or a broken probe hides a test, so CI allows only these.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree


def expected_reasons(results: Path) -> list[str]:
    """Regular expressions for the reasons that a test in this file of results may give."""
    has_data = (Path(__file__).resolve().parents[2] / "shared/data").is_dir()
    is_old_torch = "old-torch" in results.name
    is_root = os.geteuid() == 0
    can_mount = subprocess.run("unshare --mount true", shell=True, capture_output=True)
    holds = {
        r"not beside the checkout|Kindle's sample models are not in": not has_data,
        r"This needs root": not is_root,
        r"This needs a mount namespace": can_mount.returncode != 0,
        r"this torch has no TorchScript": not is_old_torch,
        r"this torch (has no flex|has only the tracing|cannot make)|an older schema": is_old_torch,
        # Only the attempt tells whether the kernel, or the network, allows these.
        r"may not open perf's events": True,
        r"distilgpt2 cannot be downloaded": True,
    }
    return [reason for reason, is_expected in holds.items() if is_expected]


def faults(results: Path) -> Iterator[str]:
    cases = list(ElementTree.parse(results).iter("testcase"))
    # CTest marks a disabled test by its status alone.
    skipped = [
        case
        for case in cases
        if case.find("skipped") is not None or case.get("status") == "disabled"
    ]
    if len(skipped) == len(cases):
        yield f"{results.name}: no test ran."
    expected = expected_reasons(results)
    for case in skipped:
        # pytest gives the reason in the element, and CTest in the test's output.
        messages = [part.get("message", "") for part in case.iter("skipped")]
        reason = " ".join(" ".join([*messages, *case.itertext()]).split())
        if not any(re.search(pattern, reason) for pattern in expected):
            yield f"{results.name}: {case.get('name')} was skipped unexpectedly: {reason}"


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit("\n".join(fault for file in sys.argv[1:] for fault in faults(Path(file))) or None)
