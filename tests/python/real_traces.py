"""Other projects' traces, which lie beside a checkout and not in it."""

from pathlib import Path

import pytest

TRACES = Path(__file__).resolve().parents[3] / "shared/data/trace_data"
needs_traces = pytest.mark.skipif(not TRACES.is_dir(), reason=f"There are no traces in {TRACES}.")
