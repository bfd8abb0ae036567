"""The HTML page, in a real browser, and the export for Perfetto."""

import json
import re
from collections import Counter, OrderedDict, defaultdict
from decimal import Decimal
from xml.etree import ElementTree

import pytest
import torch
from torch import nn

import browser
import layerwatt
from support import cli
from traces import SAMPLES, needs_samples

TRACES = SAMPLES / "trace_data"

HOSTILE = ["</script><b>", "<!--<script>", "<img src=x onerror=alert(1)>", "'\"\\&amp;\n", "@DATA@"]


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    if browser.PROGRAM is None:
        pytest.skip("The page's tests need chromium or google-chrome.")
    made = browser.Browser(tmp_path_factory.mktemp("browser"))
    yield made
    made.close()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The path of a short training run whose layers have awkward names."""
    model = nn.Sequential()
    model.add_module("stem", nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 64)))
    for name in HOSTILE:
        model.add_module(name, nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    path = tmp_path_factory.mktemp("page") / "run.lw"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYERWATT_SYSFS", str(tmp_path_factory.mktemp("sys")))
        with layerwatt.profile(model, path=path) as recording:
            for _ in range(60):
                optimizer.zero_grad()
                loss = model(torch.ones(64, 64)).square().mean()
                loss.backward()
                optimizer.step()
                recording.step(loss)
    return path


@pytest.fixture
def page(tab, run, tmp_path):
    path = tmp_path / "report.html"
    layerwatt.load(run).to_html(path)
    tab.open(path)
    yield tab
    assert tab.problems == []
    assert tab.requests == [path.as_uri()]


def layer_names(page):
    return page.texts("#layers tbody td:first-child")


def test_python_and_the_program_write_the_same_files(run, tmp_path):
    report = layerwatt.load(run)
    for form, write in [("html", report.to_html), ("perfetto", report.to_perfetto)]:
        write(tmp_path / "report")  # The second replaces the first.
        assert cli("report", run, "--format", form).stdout == (tmp_path / "report").read_text()
        (tmp_path / "mine").write_text("<!doctype html>\n<p>My thesis")
        with pytest.raises(FileExistsError):
            write(tmp_path / "mine")


def test_every_part_is_there_and_names_stay_text(page):
    sections = page.value("[...document.querySelectorAll('section')].map((card) => card.id)")
    assert {"steps", "flame", "layers", "memory", "roofline", "timeline", "loss", "notes"} <= set(
        sections
    )
    assert {name.replace("\n", "\\n") for name in HOSTILE} <= set(layer_names(page))
    assert page.texts("b, img") == []
    assert page.texts(".figures dt")[0] == "Estimated energy"
    assert page.texts(".figures .value")[0].startswith("~")
    assert not re.search("NaN|undefined|null|false", page.texts("main")[0])
    assert r"\</script\>\<b\>" in page.value("markdown()")


def test_the_layer_tree_by_keyboard(page, run):
    page.focus("#layers tbody tr")
    page.press("ArrowDown", "ArrowLeft")
    assert "stem.0" not in layer_names(page)
    page.press("ArrowRight")
    assert "stem.0" in layer_names(page)

    page.focus("#layers th:nth-child(4) button")
    page.press("Enter")
    assert page.texts("#layers [aria-sort=descending]") == ["Time"]
    seconds = Counter()
    for row in layerwatt.load(run).to_dict()["layers"]:
        seconds[row["name"]] += row["seconds"]
    inner = [name for name in layer_names(page) if name.startswith("stem.")]
    assert inner == sorted(inner, key=seconds.get, reverse=True)

    page.focus("#layers input")
    page.press(*"tanh")
    assert layer_names(page) == ["Sequential", "stem", "stem.1"]


def test_5000_modules_are_folded_and_a_filter_gives_its_sum(tab, tmp_path):
    def block():
        return nn.Sequential(OrderedDict(up=nn.Linear(2, 2), act=nn.Tanh(), down=nn.Linear(2, 2)))

    model = nn.Sequential(*(block() for _ in range(1250)))
    with layerwatt.profile(model) as run:
        for _ in range(2):
            model(torch.ones(1, 2)).sum().backward()
    path = tmp_path / "report.html"
    run.report().to_html(path)
    assert path.stat().st_size < 10e6
    tab.open(path)
    assert [name.split()[0] for name in layer_names(tab)][1:5] == ["*", "up", "act", "down"]
    tab.focus("#layers input")
    tab.press(*"linear")
    rows = run.report().to_dict()["layers"]
    share = sum(row["share_of_steps"] for row in rows if row["type"] == "Linear")
    (total,) = tab.texts("#layers .readout")
    assert re.fullmatch(f"Sum of 2 matching rows: .* {share:.1%} of the steps", total)
    assert tab.problems == []


def test_the_flame_graph_zooms_by_keyboard_and_saves(page, tmp_path):
    width = "document.activeElement.getBBox().width"
    page.focus("#flame .frame")
    whole = page.value(width)
    page.press("ArrowDown", "ArrowDown")
    assert page.value("document.activeElement.ariaLabel").startswith("stem")
    assert page.value(width) < whole
    page.press("Enter")
    assert page.value(width) == whole

    page.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    page.focus("#flame .tools > button")
    page.press("Enter")
    page.wait_for("Page.downloadProgress", state="completed")
    drawing = ElementTree.parse(tmp_path / "layerwatt-flame.svg")
    assert all(box.get("fill").startswith("rgb") for box in drawing.iterfind(".//{*}rect"))
    assert any(text.text.startswith("stem") for text in drawing.iterfind(".//{*}text"))


def test_the_timeline_zooms_and_searches_by_keyboard(page):
    picture = "document.querySelector('.tracks canvas').toDataURL()"
    pictures = {page.value(picture)}
    page.focus("#timeline .viewer")
    for key in ("+", "ArrowRight", "0"):
        page.press(key)
        pictures.add(page.value(picture))
    assert len(pictures) == 4
    page.press("/", *"<b>")
    assert page.texts("#timeline .readout") == ["120 spans found"]
    page.press("Enter", "Enter")
    assert page.texts("#timeline .readout")[0].startswith("2 of 120 · </script><b> · backward")


def test_the_timeline_follows_the_mouse(page):
    page.focus("#timeline input")
    page.press(*"sequential", "Enter")  # Puts a call of the model in the middle of the view.
    page.value("document.querySelector('.viewer').scrollIntoView()")
    box = page.value("document.querySelector('.tracks canvas').getBoundingClientRect().toJSON()")

    def mouse(kind, x, **more):
        page.call("Input.dispatchMouseEvent", type=kind, x=box["x"] + x, y=box["y"] + 12, **more)

    middle = (box["width"] + 150) / 2
    left = {"button": "left", "clickCount": 1}
    mouse("mousePressed", middle, **left)
    mouse("mouseMoved", middle - 200, button="left")
    mouse("mouseReleased", middle - 200, **left)
    picked = page.texts("#timeline .readout")[0]
    mouse("mousePressed", middle - 200, **left)
    mouse("mouseReleased", middle - 200, **left)
    assert page.texts("#timeline .readout")[0] == picked.split(" · ", 1)[1]
    before = page.texts("#in-view")
    mouse("mouseWheel", middle, deltaX=0, deltaY=-40, modifiers=2)
    assert page.texts("#in-view") != before


def test_regions_and_ranks_get_tables(page, tmp_path):
    path = tmp_path / "report.html"
    start, text, end = re.split('(?<=id="data">)(.*?)(?=</script>)', path.read_text(), maxsplit=1)
    data = json.loads(text)
    data["regions"] = [{"name": "decode", "calls": 2, "seconds": 1, "joules": 8, "perToken": 0.5}]
    data["ranks"] = [{"rank": 0, "host": "a", "status": "missing", "steps": 0, "joules": None}]
    path.write_text(start + json.dumps(data).replace("<", "\\u003c") + end)
    page.open(path)
    assert page.texts("#regions td")[:5] == ["decode", "2", "1.00 s", "~8.00 J", "~500 mJ"]
    assert page.texts("#ranks td") == ["Rank 0 · a", "missing", "0"]


def test_the_theme_follows_the_system_and_the_button(page, tmp_path):
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.value(background)
    page.open(tmp_path / "report.html", theme="dark", width=400)
    assert page.value(background) != light
    assert page.value("document.documentElement.scrollWidth") <= 400
    page.focus("#tools button:last-child")
    page.press("Enter")
    assert page.value(background) == light


def test_a_notebook_gets_the_page_in_a_frame(tab, run, tmp_path):
    path = tmp_path / "notebook.html"
    path.write_text("<!doctype html><meta charset=utf-8>" + layerwatt.load(run)._repr_html_())
    tab.open(path)
    frame = tab.events("Runtime.executionContextCreated")[-1]["context"]["id"]
    assert tab.value("document.querySelector('h1').textContent", contextId=frame) == "Sequential"
    assert tab.texts("body > :not(iframe)") == []
    assert tab.problems == []


def test_a_run_of_nothing_has_a_page(tab, tmp_path):
    with layerwatt.profile() as run:
        pass
    run.report().to_html(tmp_path / "empty.html")
    tab.open(tmp_path / "empty.html")
    assert (tab.texts("h1"), tab.problems) == (["Run"], [])


def checked_events(text):
    """The events of an export, after a strict check of the Trace Event Format."""
    events = json.loads(text, parse_float=Decimal, parse_constant=pytest.fail)["traceEvents"]
    own_keys = {"M": {"args"}, "X": {"cat", "ts", "dur"}, "C": {"ts", "args"}}
    named = set()
    threads = defaultdict(list)
    for event in events:
        assert set(event) == {"ph", "pid", "tid", "name"} | own_keys[event["ph"]]
        thread = event["pid"], event["tid"]
        if event["ph"] == "M":
            assert event["name"] == ("thread_name" if event["tid"] else "process_name")
            named.add(thread)
            continue
        assert {thread, (event["pid"], 0)} <= named
        assert min(event["ts"], event.get("dur", 0), *event.get("args", {}).values()) >= 0
        if event["ph"] == "X":
            threads[thread].append((event["ts"], -event["dur"]))
    for spans in threads.values():  # Perfetto drops a span that overlaps another in part.
        ends = []
        for begin, length in sorted(spans):
            ends = [end for end in ends if end > begin]
            assert not ends or begin - length <= ends[-1]
            ends.append(begin - length)
    return events


def test_the_export_has_every_call_and_the_power(run):
    events = checked_events(cli("report", run, "--format", "perfetto").stdout)
    calls = Counter((event["name"], event["cat"]) for event in events if event["ph"] == "X")
    for name in ["stem.1", *HOSTILE]:
        assert calls[name.replace("\n", "\\n"), "forward"] == 60
    assert {key for event in events if event["ph"] == "C" for key in event["args"]} == {
        "estimated watts"
    }


@needs_samples
@pytest.mark.parametrize("name", ["kineto/two_ranks", "xplane/tf2_gpu_multi_worker.xplane.pb"])
def test_a_gpu_trace_has_a_page_and_an_export(tab, tmp_path, name):
    report = layerwatt.load(TRACES / name)
    report.to_html(tmp_path / "trace.html")
    tab.open(tmp_path / "trace.html")
    kernels = report.to_dict()["kernels"]
    assert tab.texts("#kernels td")[1] == f"{kernels[0]['calls']:,}"
    assert not re.search("NaN|undefined|Energy", tab.texts(".figures, table")[0])
    assert (tab.problems, len(tab.requests)) == ([], 1)
    report.to_perfetto(tmp_path / "trace.json")
    events = checked_events((tmp_path / "trace.json").read_text())
    first = [event for event in events if event["name"] == kernels[0]["name"]]
    on_device = [event for event in first if event["cat"] in ("kernel", "collective")]
    assert len(on_device) == kernels[0]["calls"]
