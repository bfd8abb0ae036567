"""Power logs in the forms that people make, and the card that they are taken to be of."""

import codecs
import json
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerwatt
from power_scenes import NOON, Scene, codes_in, report_with
from support import cli
from traces import assert_conserved, says

LOGS = Path(__file__).parents[1] / "data/power_logs"
TRACE = LOGS / "trace_2s.json"


@pytest.fixture(autouse=True)
def in_utc(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def joined(log, **options):
    return layerwatt.load(TRACE, power=LOGS / log, **options).to_dict()


@pytest.mark.parametrize(
    "log",
    [
        "column_for_each_gpu.csv",
        "dmon.log",
        "instant_na.csv",
        "noheader.csv",
        "pynvml_epoch.csv",
        "spreadsheet.csv",
        "two_gpus_bus_id.csv",
        "two_gpus_index_job_on_1.csv",
        "two_gpus_no_index.csv",
    ],
)
def test_each_form_gives_the_card_s_joules(log):
    report = joined(log)
    assert report["energy"]["joules"] == pytest.approx(600, rel=0.02)
    assert_conserved(report)


def test_tegrastats_gives_the_board_s_present_power():
    report = joined("tegrastats.log")
    assert report["energy"]["joules"] == pytest.approx(11, rel=0.02)
    assert says(report, "VDD_IN")
    soc = joined("tegrastats.log", power_column="VDD_SOC")
    assert soc["energy"]["joules"] == pytest.approx(2.4, rel=0.02)


def test_the_choice_of_card_is_explained_and_can_be_overridden():
    log = "two_gpus_index_job_on_1.csv"
    assert says(joined(log), "'1' was taken for the trace's GPU 0")
    assert says(joined(log), "because it drew the most power")
    chosen = joined(log, power_gpu=0)
    assert chosen["energy"]["joules"] == pytest.approx(120, rel=0.02)
    assert "power_gpu_chosen" not in codes_in(chosen)
    with pytest.raises(ValueError, match=r"no readings of a GPU '5'.*one of these: 0, 1"):
        joined(log, power_gpu=5)


@pytest.mark.parametrize(
    ("scene", "window_ms"), [(Scene(4, 400, 300), 100), (Scene(1, 500, 0, steps_before=9), 1000)]
)
def test_a_card_that_follows_the_kernels_beats_a_hungrier_neighbour(tmp_path, scene, window_ms):
    rows = [
        f"{at:.3f},{400 + place % 3},{watts}\n"
        for place, (at, watts) in enumerate(scene.readings(window_ms))
    ]
    report = report_with(tmp_path, scene.trace(), "timestamp,GPU0,GPU1\n" + "".join(rows))
    assert report["energy"]["joules"] == pytest.approx(scene.joules, rel=0.05)
    assert says(report, "its power follows the trace's kernels")


def test_options_name_the_columns_that_cannot_be_told():
    with pytest.raises(ValueError, match=r"--power-column.*'Wirkleistung'"):
        joined("wall_meter.csv")
    words = ["report", TRACE, "--power", LOGS / "wall_meter.csv", "--format=json"]
    done = cli(*words, "--power-column", "Wirkleistung", "--power-time-column", "Zeit")
    report = json.loads(done.stdout)
    assert report["energy"]["joules"] == pytest.approx(600, rel=0.02)
    assert joined("wall_meter.csv", power_column=4, power_time_column=2) == report
    with pytest.raises(ValueError, match="has no column 'Strom'"):
        joined("wall_meter.csv", power_column="Strom")


def test_an_option_needs_its_log():
    with pytest.raises(ValueError, match="Give the log too"):
        layerwatt.load(TRACE, power_gpu=1)


@given(
    minutes=st.integers(-44, 56).map(lambda quarters: 15 * quarters),
    colon=st.sampled_from([":", ""]),
    between=st.sampled_from("T "),
)
def test_an_offset_is_a_time_zone(tmp_path, minutes, colon, between):
    zone = f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}{colon}{abs(minutes) % 60:02}"
    rows = [
        time.strftime(f"%Y-%m-%d{between}%H:%M:%S{zone},{300 + second % 2}\n", time.gmtime(shown))
        for second in range(-2, 6)
        for shown in [NOON + second + 60 * minutes]
    ]
    report = report_with(tmp_path, TRACE.read_bytes(), "time,power\n" + "".join(rows))
    assert report["energy"]["joules"] == pytest.approx(600, rel=0.02)


@given(
    separator=st.sampled_from([",", ", ", ";", "\t"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "Run 7\n\n", "# made by a script\n"]),
    quote=st.sampled_from(["", '"']),
    mark=st.sampled_from(
        [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]
    ),
    log=st.sampled_from(["pynvml_epoch.csv", "two_gpus_bus_id.csv"]),
)
def test_a_log_saved_another_way_gives_the_same_joules(
    tmp_path, separator, newline, title, quote, mark, log
):
    lines = [
        separator.join(quote + cell.strip() + quote for cell in line.split(","))
        for line in (LOGS / log).read_text().splitlines()
    ]
    text = (title + "\n".join(lines) + "\n").replace("\n", newline)
    report = report_with(tmp_path, TRACE.read_bytes(), mark[0] + text.encode(mark[1]))
    assert report["energy"]["joules"] == joined(log)["energy"]["joules"]
