"""GATorch's interface."""

import copy
import csv
import math
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn

import layerwatt
from models import MODELS
from support import Ticking, Zone, mlp

pytestmark = pytest.mark.filterwarnings("ignore:layerwatt. No energy counter")


def train(model, loss, steps):
    values = []
    for _ in range(steps):
        value = loss(model(torch.randn(3, 4)), torch.ones(3, 2))
        value.mean().backward()
        values.append(value.mean().item())
    return values


def read_events(folder):
    """{run: {tag: values}}, through TensorBoard's own reader."""
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    runs = {}
    for run in {file.parent for file in Path(folder).rglob("events.*")}:
        reader = events.EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload()
        tags = {t: {e.step: e.value for e in reader.Scalars(t)} for t in reader.Tags()["scalars"]}
        for tag in reader.Tags()["tensors"]:
            tags[tag] = reader.Tensors(tag)[0].tensor_proto.string_val[0].decode()
        runs[str(run.relative_to(folder))] = tags
    return runs


@pytest.mark.parametrize("name", ["resnet18", "gpt2"])
def test_getting_started(ga, name):
    pytest.importorskip("matplotlib")
    build, step = MODELS[name]
    model = build()
    whole = type(model).__name__
    with pytest.warns(UserWarning, match="estimate") as told:
        ga.attach_model(model)
    assert len(told) == 1
    for _ in range(3):
        step(model).backward()

    full = ga.get_full_measurements()
    assert list(full) == [*(child for child, _ in model.named_children()), whole]
    for layer, phases in full.items():
        for phase, joules in phases.items():
            assert len(joules) == 3
            assert min(joules) > 0
            assert ga.get_sum_measurements()[layer][phase] == pytest.approx(sum(joules))
    assert ga.get_mean_measurements()[whole]["forward"] == pytest.approx(
        sum(full[whole]["forward"]) / 3
    )
    assert ga.to_pandas().shape == (3, 2 * len(full))
    ga.to_csv("energy")
    assert Path("energy.csv").read_text().startswith(f",{next(iter(full))}_forward,")
    for kind in ("line", "violin", "box"):
        assert ga.visualize_data(kind=kind, filename=f"{kind}.png").get_ylabel() == "Energy (J)"
        assert Path(f"{kind}.png").stat().st_size > 1000
    ga.set_tensorboard_stats()
    assert ga.get_full_measurements() == full
    assert (
        len(read_events("runs/experiment_0")[f"Energy Consumption_{whole}"]["Energy Consumption"])
        == 3
    )
    ga.detach_model()

    other, loss = mlp(), nn.MSELoss()
    ga.attach_model(other, loss)
    ga.start_tracker_emissions()
    train(other, loss, 2)
    ga.reset(emission_tracker=False)
    assert ga.get_sum_measurements()["loss"] == {"forward": 0, "backward": 0}
    assert ga.get_mean_measurements()["0"] == {"forward": 0, "backward": 0}
    assert ga.visualize_data() is None
    values = train(other, loss, 4)
    assert ga.get_losses() == pytest.approx(values)
    assert ga.to_pandas().notna().sum().tolist() == [4] * 10
    assert ga.stop_tracker_emissions() > 0
    ga.set_tensorboard_stats(experiment="two", sample_size=2)
    assert len(read_events("runs/experiment_two")["."]["Average Loss per Epoch"]) == 2


def test_names_shapes_and_order_match_the_real_gatorch(ga, monkeypatch):
    # Its meter needs RAPL, so that alone is replaced.
    for module in (
        "",
        ".device",
        ".device.rapl_device",
        ".device.nvidia_device",
        ".energy_meter",
        ".exception",
    ):
        monkeypatch.setitem(sys.modules, f"pyJoules{module}", mock.MagicMock())
    gatorch = pytest.importorskip("GATorch.ga")
    monkeypatch.setattr(
        gatorch, "ProfilerPyJoules", lambda **_: mock.Mock(end_measurement=lambda: 1.0)
    )

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.flatten = nn.Flatten()
            self.stack = nn.Sequential(nn.Linear(4, 8), nn.ReLU())
            self.unused = nn.Linear(1, 1)
            self.head = nn.Linear(8, 2)

        def forward(self, x):
            return self.head(self.stack(self.flatten(x)))

    original = Net()
    seen = []
    for tool in (gatorch.GA(), ga):
        torch.manual_seed(1)
        model, loss = copy.deepcopy(original), nn.MSELoss()
        tool.attach_model(model, loss)
        train(model, loss, 3)
        with torch.no_grad():
            loss(model(torch.ones(3, 4)), torch.ones(3, 2))
        frame = tool.to_pandas()
        tool.to_csv("frame")
        full = tool.get_full_measurements()
        seen.append(
            [
                [(name, phase, len(full[name][phase])) for name in full for phase in full[name]],
                [(name, list(phases)) for name, phases in tool.get_mean_measurements().items()],
                (list(frame.columns), list(frame.index), frame.isna().to_numpy().tolist()),
                Path("frame.csv").read_text().splitlines()[0],
                tool.get_losses(),
            ]
        )
    assert seen[0] == seen[1]


def test_sums_match_the_full_report_and_components_can_be_disabled(ga, sysfs):
    zones = {Zone(sysfs, "intel-rapl:0", "package-0"): 80, Zone(sysfs, "intel-rapl:0:0", "dram"): 8}
    model = mlp()
    with Ticking(zones):
        for disabled, domains in ([], 2), (["ram", "gpu"], 1), (["cpu"], 1):
            ga.attach_model(model, disable_measurements=disabled)
            train(model, nn.MSELoss(), 200)
            joules = ga.get_sum_measurements()["Sequential"]["forward"]
            report = ga.report().to_dict()
            ga.detach_model()
            assert joules == pytest.approx(report["layers"][0]["joules"], rel=0.3)
            assert len(report["energy"]["domains"]) == domains
            assert ("dram" in report["energy"]["domains"][-1]["name"]) == ("ram" not in disabled)


def test_getters_between_steps_lose_and_repeat_nothing(ga):
    model, loss = mlp(), nn.MSELoss(reduction="none")
    ga.attach_model(model, loss, named_layer=False)
    values = []
    for _ in range(60):
        values += train(model, loss, 2)
        full = ga.get_full_measurements()
        assert [len(joules) for phases in full.values() for joules in phases.values()] == [
            len(values)
        ] * 4
    assert ga.get_losses() == pytest.approx(values)


def test_tensorboard_shows_no_progress_as_such(ga):
    pytest.importorskip("tensorboard")

    class Scripted(nn.Module):
        def forward(self, output, value):
            return output.sum() * 0 + value

    model, loss = mlp(), Scripted()
    model._modules["../../up"] = nn.Tanh()
    ga.attach_model(model, loss)
    for value in (5, 5, 3, 3, 4, 4, 2):
        loss(model(torch.ones(4)), value).backward()
    ga.set_tensorboard_stats(sample_size=2)
    runs = read_events("runs/experiment_0")
    passes = runs["Energy Consumption_Sequential"]["Energy Consumption"]
    assert runs["."]["Average Loss per Epoch"] == {0: 5, 1: 3, 2: 4}
    assert runs["."]["Energy per 1 Unit Loss Decrease"] == {
        1: pytest.approx((passes[2] + passes[3]) / 2)
    }
    assert runs["."]["Energy with No Progress"] == {1: 0, 2: pytest.approx(passes[4] + passes[5])}
    assert "estimated" in runs["."]["Total energy consumption: loss/text_summary"]
    assert len(runs) == 1 + 3 * 6


def test_any_report_goes_to_tensorboard_and_plots(ga):
    pytest.importorskip("matplotlib")
    model, loss = mlp(), nn.MSELoss()
    with layerwatt.profile(model, loss=loss, path="run.lw"):
        values = train(model, loss, 3)
    report = layerwatt.load("run.lw")
    report.to_tensorboard("board")
    runs = read_events("board")
    assert list(runs["."]["Average Loss per Epoch"].values()) == pytest.approx(values)
    written = list(runs["Backward Pass_2_backward"]["Backward Pass"].values())
    assert written == pytest.approx([one["joules"] for one in report.passes("2", "backward")])
    assert len(report.plot("box").get_xticklabels()) == 4


def test_plots_keep_short_columns_and_stay_legible_with_300_layers(ga):
    pytest.importorskip("matplotlib")
    model = nn.Sequential(*(nn.Tanh() for _ in range(300)))
    model._modules["_$\\bad{$"] = nn.Tanh()
    ga.attach_model(model)
    for _ in range(4):
        model(torch.ones(2, requires_grad=True)).sum().backward()
    model[0](torch.ones(2))
    axes = ga.visualize_data(smoothing=0)
    assert sorted(len(line.get_ydata()) for line in axes.get_lines()) == [4] * 301 + [5]
    assert len(axes.get_legend().get_texts()) == 11
    assert "40 of 302" in ga.visualize_data(kind="violin").get_title()
    axes = ga.visualize_data(
        ["_$\\bad{$"], complete_model=False, phase="backward", filename="a.png"
    )
    assert len(axes.get_legend().get_texts()) == 1


def test_a_name_stays_text_in_the_csv_and_never_hides_another(ga):
    model = nn.ModuleDict({"=1+1": nn.Tanh(), "loss": nn.Tanh()})
    ga.attach_model(model, nn.MSELoss())
    ga.to_csv(Path("out.csv"))
    header = next(csv.reader(Path("out.csv").read_text().splitlines()))
    assert header[1::2] == [
        "'=1+1_forward",
        "ModuleDict.loss_forward",
        "ModuleDict_forward",
        "loss_forward",
    ]


def test_with_everything_disabled_energy_is_unknown_and_not_zero(ga):
    model = mlp()
    with pytest.warns(UserWarning, match="unknown"):
        ga.attach_model(model, disable_measurements=["cpu"])
    model(torch.ones(4))
    assert math.isnan(ga.get_sum_measurements()["0"]["forward"])


def test_misuse_is_refused_with_the_choices(ga, monkeypatch):
    for method in ("get_full_measurements", "get_losses", "to_pandas", "reset", "detach_model"):
        with pytest.raises(RuntimeError, match="attach_model"):
            getattr(ga, method)()
    with pytest.raises(RuntimeError, match="not running"):
        ga.stop_tracker_emissions()
    with pytest.raises(ValueError, match="pyjoules"):
        ga.attach_model(mlp(), profiler="rapl")
    with pytest.raises(ValueError, match="cpu, ram, gpu"):
        ga.attach_model(mlp(), disable_measurements=["disk"])
    ga.attach_model(mlp())
    with pytest.raises(RuntimeError, match="already attached"):
        ga.attach_model(mlp())
    with pytest.raises(RuntimeError, match="No loss"):
        ga.get_losses()
    for arguments, choices in [
        ({"layers": ["conv"]}, "0, 1, 2"),
        ({"phase": "both"}, "total, forward, backward"),
        ({"kind": "pie"}, "line, violin, box"),
        ({"smoothing": -1}, "0 to 1"),
        ({"smoothing": "0.3"}, "0 to 1"),
        ({"layers": None}, "0, 1, 2"),
        ({"layers": [0]}, "as text: '0'"),
    ]:
        with pytest.raises(ValueError, match=choices):
            ga.visualize_data(**arguments)
    with pytest.raises(ValueError, match="whole number"):
        ga.set_tensorboard_stats(sample_size=2.5)
    for module, method, extra in [
        ("matplotlib.pyplot", ga.visualize_data, "plots"),
        ("tensorboard", ga.set_tensorboard_stats, "tensorboard"),
        ("pandas", ga.to_pandas, "pandas"),
    ]:
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(ImportError, match=rf"pip install 'layerwatt\[{extra}\]'"):
            method()
