"""Damaged traces give what is intact; foreign ones, and those past a limit, are refused."""

import gzip
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerwatt
from support import cli
from traces import by_name, event, field, kineto, plane, report_of, says

KERNELS = [event("kernel", f"k{i}", 10 * i, 5, grid=[1, 2], note="NOTE") for i in range(3)]
ONE_THREAD = b'{"ph": "X", "ts": 0, "dur": 1, "tid": %d},'


@pytest.mark.parametrize("victim", range(3))
@pytest.mark.parametrize(
    ("name", "kept", "warning"),
    [
        (b'a"b', None, "1 event could not be read"),
        (b'say "hi", {', None, "1 event could not be read"),
        (b"ends\\", None, "1 event could not be read"),
        (b"C:\\xyz", "C:\\xyz", "1 event with invalid JSON"),
        (b"a\nb\0c", "a\nb\0c", "1 event with invalid JSON"),
        (b"a\xffb", "a\ufffdb", "1 name with invalid UTF-8"),
    ],
)
def test_one_bad_name_costs_at_most_its_event(tmp_path, victim, name, kept, warning):
    content = kineto(KERNELS, distributedInfo={"rank": 3}).replace(b"k%d" % victim, name)
    report = report_of(tmp_path, content)
    others = {f"k{i}" for i in range(3) if i != victim}
    assert set(by_name(report["kernels"])) == others | ({kept} if kept else set())
    assert says(report, warning)
    assert not says(report, "cut short")
    assert report["trace"]["ranks"][0]["rank"] == 3


@pytest.mark.parametrize(
    ("old", "new", "count", "warning"),
    [
        (b'"NOTE"', b"N/A", 3, "1 event with invalid JSON"),
        (b'"dur": 5', b'"dur": N/A', 2, "1 event could not be read"),
        (b'"dur": 5', b'"dur": -5', 2, "1 event could not be read"),
        (b'"ts": 0', b'"ts": 1e300', 2, "1 event could not be read"),
        (b'"ts": 0', b'"ts": 1700000000000000', 2, "1 event more than a week"),
        (b'"kernel"', b'"novel"', 2, '"novel"'),
        (b'"NOTE"', b'[{"a": 1}], "b": "c"d"', 2, "could not be read"),
        (b'"schemaVersion": 1', b'"log": "a"b"', 3, None),
    ],
)
def test_one_bad_value(tmp_path, old, new, count, warning):
    report = report_of(tmp_path, kineto(KERNELS).replace(old, new, 1))
    assert len(report["kernels"]) == count
    assert warning is None or says(report, warning)


def test_a_file_cut_anywhere_gives_its_whole_events(tmp_path):
    content = kineto(KERNELS, traceName="x")
    ends = [i + 4 for i in range(len(content)) if content.startswith(b"\n  }", i)]
    for length in range(ends[0], len(content), 3):
        report = report_of(tmp_path, content[:length])
        assert len(report["kernels"]) == sum(end <= length for end in ends)
        assert says(report, "cut short")


def test_events_straddle_the_reader_s_window_and_gzip_members(tmp_path):
    events = [event("kernel", "k", i, 1, pad="\\" * (i % 97)) for i in range(6000)]
    content = kineto([*events, event("kernel", "k", 0, 1, pad="x" * 2**20)])
    packed = gzip.compress(content[:70001]) + gzip.compress(content[70001:])
    for whole in content, packed, b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"):
        report = report_of(tmp_path, whole)
        assert report["kernels"][0]["calls"] == 6001
        assert not says(report, "cut short")
    cut = report_of(tmp_path, packed[: len(packed) // 2])
    assert 0 < cut["kernels"][0]["calls"] < 6000
    assert says(cut, "cut short")


@given(
    name=st.lists(st.sampled_from('a"\\/u0{},: \n\0\x7f\xe9\u2028\U0001f600')).map("".join),
    escaped=st.booleans(),
)
def test_any_name_comes_through(tmp_path, name, escaped):
    content = json.dumps([event("kernel", name, 0, 1)], ensure_ascii=escaped).encode()
    assert report_of(tmp_path, content)["kernels"][0]["name"] == name


def test_a_cut_xspace_gives_its_whole_planes(tmp_path):
    content = plane("/host:CPU", {"t": [("a:Add", 0, 5)]})
    content += plane("/device:GPU:0", {"s": [("k", 0, 5), ("k", 5, 5)]})
    report = report_of(tmp_path, content[:-3])
    assert list(by_name(report["operators"])) == ["Add"]
    assert says(report, "cut short or corrupt: 2 events")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b'{"schema": 1, "layers": []}', "not a layerwatt run or a trace"),
        (lambda: b"[1, 2, 3]", "not a layerwatt run or a trace"),
        (lambda: kineto([]), "holds no operator"),
        (lambda: b"\x1f\x8b\x08 broken", "gzip data is damaged"),
        (lambda: field(1, field(2, "/host:CPU"))[:-1], "holds no operator"),
        (lambda: b'{"traceEvents": [{"args": ' + b"[" * 10**5, "limit of 64 levels"),
        (lambda: b'{"traceEvents": [{"name": "' + b"a" * 2**25, "limit of 16 MB"),
        (
            lambda: gzip.compress(b'{"traceEvents": [') + gzip.compress(b" " * 2**22 + b"0,") * 99,
            "500 times",
        ),
        (lambda: b"[" + b"".join(ONE_THREAD % i for i in range(65536)), "65,535 threads"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "odd.json").write_bytes(content())
    done = cli("report", tmp_path / "odd.json")
    assert (done.returncode, done.stdout) == (2, "")
    assert "odd.json" in done.stderr
    assert cause in done.stderr


def test_paths_that_are_no_traces_of_one_job(tmp_path):
    (tmp_path / "a.json").write_bytes(kineto(KERNELS))
    (tmp_path / "b.pb").write_bytes(plane("/host:CPU", {"t": [("a:Add", 0, 5)]}))
    assert "one job" in cli("report", tmp_path / "a.json", tmp_path / "b.pb").stderr
    assert "no such file" in cli("report", tmp_path / "a.json", tmp_path / "gone").stderr
    twice = cli("report", tmp_path / "a.json", tmp_path / "a.json", "--format", "json")
    assert json.loads(twice.stdout)["kernels"][0]["calls"] == 1
    os.mkfifo(tmp_path / "pipe.json")
    with pytest.raises(ValueError, match="not a regular file"):
        layerwatt.load(tmp_path)
