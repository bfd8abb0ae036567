"""`layerwatt devices`, with stand-ins for /sys and NVML."""

import re

import pytest

from command_line import flat, layerwatt, with_nvml
from support import Ticking, Zone


def row(text, *starts):
    rows = [re.split(r"\s{2,}", line) for line in text.splitlines()]
    (found,) = [cells for cells in rows if tuple(cells[: len(starts)]) == starts]
    return found[len(starts) :]


def test_devices_and_sensors_are_listed_with_measured_periods(sysfs, tmp_path):
    Zone(sysfs, "intel-rapl:1", "package-1")
    env = with_nvml(tmp_path, "gpus=8 watts=250 period_ms=80 hopper=1 instant=0", "GPU-a5")
    with Ticking({Zone(sysfs, "intel-rapl:0", "package-0"): 50}) as counter:
        text = layerwatt("devices", env=env, check=True).stdout
    gpu = "gpu-5 (NVIDIA H100)"
    assert set(re.findall(r"gpu-\d", text)) == {"gpu-5"}
    assert row(text, gpu, "40.0 GiB") == ["2.0 GiB", "37.0%", "250 W", "400 W"]
    period, watts = row(text, gpu, "NVML's energy counter")
    # The command watches for about a second, and a busy machine holds it up as it does the counter.
    rel = 0.15 + 2 * counter.longest_pause
    assert float(period.removesuffix(" ms")) == pytest.approx(80, rel=rel)
    assert float(watts.removesuffix(" W")) == pytest.approx(250, rel=rel)
    assert float(row(text, "package-0", "RAPL")[1].removesuffix(" W")) == counter.joules_in(1, 0.2)
    assert row(text, "package-1", "RAPL") == ["unknown", "unknown"]
    assert "package-1 did not move" in text
    assert 'does not give NVML\'s instant power: NVML says "Not Supported"' in flat(text)
    assert "hides 7 of 8" in text


def test_each_unusable_sensor_has_its_reason_and_remedy(sysfs, tmp_path):
    (Zone(sysfs, "intel-rapl:0", "package-0").folder / "energy_uj").write_text("n/a\n")
    done = layerwatt("devices", env=with_nvml(tmp_path, "init=18"))
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"^cpu \(.* GiB .* GiB .*% +unknown", done.stdout, re.MULTILINE)
    assert "it does not hold a number. To measure, check" in flat(done.stdout)
    assert 'mismatch". NVIDIA GPUs are left out; check that nvidia-smi' in flat(done.stdout)


@pytest.mark.parametrize("word", ["gpu", "--all"])
def test_devices_takes_no_arguments(word):
    done = layerwatt("devices", word)
    assert (done.returncode, done.stdout) == (2, "")
