"""MACs and memory in the reports of `profile`."""

import inspect
import json
import threading

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import layerwatt
from layerwatt._torch import census, replay
from layerwatt._torch.shapes import ShapeMemory
from models import MODELS
from support import cli, mlp, rows_of, warned


def macs_of(run):
    return {key: row["macs"] for key, row in rows_of(run).items()}


def test_totals_rates_and_memory_are_stored_with_the_run(tmp_path):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    with layerwatt.profile(model, path=tmp_path / "run") as run:
        for batch in (5, 5, 2):
            model(torch.ones(batch, 4)).sum().backward()
            optimizer.step()
        model(torch.ones(5, 4))
        with torch.no_grad():
            model.eval()(torch.ones(1, 4))
        assert set(macs_of(run).values()) == {None}
        assert warned(run, "when a run ends")
    assert not warned(run, "when a run ends")
    stored = json.loads(cli("report", tmp_path / "run", "--format", "json").stdout)
    assert stored == run.report().to_dict()
    rows = rows_of(run)
    forward = rows["", "forward"]
    assert (forward["macs"], forward["elementwise"]) == (18 * 48, 18 * 8)
    assert type(forward["macs"]) is int
    assert forward["gflops_per_second"] == pytest.approx(2 * 18 * 48e-9 / forward["seconds"])
    assert forward["joules_per_gmac"] == pytest.approx(forward["joules"] / (18 * 48e-9))
    kinds = ("parameter", "gradient", "optimizer", "output", "saved")
    assert [forward[f"{kind}_bytes"] for kind in kinds] == [232, 232, 232, 200, 240]
    assert rows["1", "forward"]["joules_per_gmac"] is None
    assert warned(run, "estimate: some layers"), "one forward pass of unknown size had no backward"


@pytest.mark.parametrize("name", ["resnet18", "gpt2", "bert"])
def test_a_profile_agrees_with_a_count(name):
    build, step = MODELS[name]
    model, calls = build(), []
    with model.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True):
        step(model)
    expected = layerwatt.count(model, *calls[0], backward=True).to_dict()["layers"]
    with layerwatt.profile(model) as run:
        for _ in range(2):
            step(model).backward()
    macs = macs_of(run)
    assert not warned(run, "MACs")
    for row in filter(lambda row: row["calls"], expected):
        assert macs[row["name"], "forward"] == 2 * row["macs"]
        assert macs[row["name"], "backward"] == 2 * row["backward_macs"]


def test_unfreezing_replacing_and_calling_a_part():
    model = mlp()
    with layerwatt.profile(model) as run:
        for trained in (False, True):
            model[0].requires_grad_(trained)
            model(torch.ones(1, 4)).sum().backward()
        model[2] = nn.Linear(8, 10)
        with torch.no_grad():
            model(torch.ones(1, 4))
            model[0](torch.ones(3, 4))
    macs = macs_of(run)
    assert (macs["0", "forward"], macs["2", "forward"]) == (6 * 32, 16 + 16 + 80)
    assert macs["", "forward"] == 6 * 32 + 112
    assert macs["0", "backward"] == 32
    assert not warned(run, "MACs")


def test_a_layer_that_is_reached_from_outside_the_model():
    layers = [nn.Linear(4, 4)]

    class Roundabout(nn.Module):
        def forward(self, x):
            return layers[0](x)

    model = Roundabout()
    model.inner = layers[0]
    with layerwatt.profile(model) as run:
        model(torch.ones(4))
    assert macs_of(run)["inner", "forward"] == 16
    assert layers[0].weight.grad is None


def test_a_model_that_is_gone_by_the_end_and_has_lazy_layers():
    with layerwatt.profile() as run:
        nn.Sequential(nn.LazyLinear(8), nn.BatchNorm1d(8, momentum=None))(torch.ones(2, 4))
    assert macs_of(run)["0", "forward"] == 64


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.body, self.reentrant = mlp().append(nn.Tanh()), reentrant

    def forward(self, x):
        return checkpoint(self.body, x, use_reentrant=self.reentrant)


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputing_is_counted_apart(reentrant):
    model = Checkpointed(reentrant)
    with layerwatt.profile(model) as run:
        model(torch.ones(1, 4, requires_grad=True)).sum().backward()
    macs = macs_of(run)
    assert [macs["", phase] for phase in ("forward", "backward", "recompute")] == [48, 96, 48]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("region", ["fused", "masked", "compiled", "scripted", "autocast"])
def test_a_region_has_the_macs_of_what_it_hides(region):
    model = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval()
    args = (torch.ones(1, 16, 64),)
    if region == "masked":
        model = nn.TransformerEncoder(model, 1).eval()
        args += (nn.Transformer.generate_square_subsequent_mask(16),)
    if region == "compiled":
        model = torch.compile(model, backend="eager")
    if region == "scripted":
        if not hasattr(torch.jit, "script"):
            pytest.skip("this torch has no TorchScript")
        model = torch.jit.script(nn.Sequential(nn.Linear(64, 544)))
    mode = torch.autocast("cpu") if region == "autocast" else torch.inference_mode()
    with layerwatt.profile(model) as run, mode:
        model(*args)
        model(*args)
    assert macs_of(run)["", "forward"] == 2 * 557_056


def test_shapes_past_the_limits_are_interpolated_and_flagged(monkeypatch):
    monkeypatch.setattr(replay, "_CASES", 4)
    monkeypatch.setattr(census, "_SIGNATURES", 8)
    model = nn.Linear(4, 8)
    sizes = [1, 14, *range(2, 14)]
    with layerwatt.profile(model) as run:
        for size in sizes:
            model(torch.ones(size, 4))
    assert macs_of(run)["", "forward"] == 32 * sum(sizes)
    assert len(warned(run, "10 calls are interpolated")) == 1


class Steered(nn.Linear):
    def forward(self, x):
        return super().forward(x) if x.sum() > 0 else x


def test_a_path_that_depends_on_values_gives_null_and_one_warning(capfd):
    model = nn.Sequential(Steered(4, 4), nn.ReLU())
    with layerwatt.profile(model) as run:
        for size in (1, 2):
            model(torch.ones(size, 4)).sum().backward()
    assert set(macs_of(run).values()) == {None}
    assert len(warned(run, "MACs")) == len(warned(run, "depends on the values")) == 1
    row = rows_of(run)["0", "forward"]
    assert (row["parameter_bytes"], row["saved_bytes"]) == (80, None)
    assert "Traceback" not in capfd.readouterr().err


class Policy(nn.Linear):
    def forward(self, x):
        return torch.distributions.Normal(super().forward(x), 1.0).rsample()


@pytest.mark.skipif(
    "_is_all_true" not in inspect.getsource(torch.distributions.distribution),
    reason="this torch's distributions check with all()",
)
def test_the_checks_of_a_distribution_need_no_values():
    model = Policy(4, 8)
    with layerwatt.profile(model) as run:
        model(torch.ones(3, 4)).sum().backward()
    assert macs_of(run) == {("", "forward"): 96, ("", "backward"): 96}


class Waiting(nn.Linear):
    gate = threading.Semaphore(0)

    def forward(self, x):
        self.gate.acquire()
        return super().forward(x)


def test_a_stand_in_that_blocks_is_left_behind(monkeypatch):
    monkeypatch.setattr(replay, "_LIMIT", 0.2)
    model = Waiting(4, 4)
    Waiting.gate.release()
    with layerwatt.profile(model) as run:
        model(torch.ones(4))
    assert warned(run, "counting took over")
    Waiting.gate.release()
    for thread in threading.enumerate():
        if thread.name == "layerwatt-count":
            thread.join()


class Stateful(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x)


def test_hooks_and_state_see_only_the_real_calls():
    model, seen = Stateful(4, 4), []
    model.register_forward_hook(lambda *_: seen.append("own"))
    model.weight.register_hook(lambda _: seen.append("gradient"))
    with nn.modules.module.register_module_forward_pre_hook(lambda *_: seen.append("global")):
        with layerwatt.profile(model) as run:
            model(torch.ones(4)).sum().backward()
        assert macs_of(run)["", "forward"] == 16
    assert (seen, model.calls) == (["global", "own", "gradient"], 1)
    assert warned(run, "forward hooks")


class Cached(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("seen", torch.empty(0, 4))

    def forward(self, x):
        self.seen = torch.cat([self.seen, x])
        return super().forward(self.seen)


class Sliced(nn.Linear):
    rows = 1

    def forward(self, x):
        return super().forward(x[: self.rows])


@pytest.mark.parametrize(
    ("model", "cause"), [(Cached(), "seen"), (Sliced(4, 4), "rows"), (Stateful(4, 4), None)]
)
def test_work_that_follows_a_changing_attribute_is_unknown(model, cause):
    with layerwatt.profile(model) as run:
        for _ in range(3):
            model(torch.ones(8, 4))
            model.rows = 8
    assert macs_of(run)["", "forward"] == (None if cause else 3 * 8 * 16)
    assert [cause in one for one in warned(run, "attributes")] == ([True] if cause else [])


class Auxiliary(nn.Sequential):
    def forward(self, x):
        self.penalty = self[1](x).sum()
        return self[0](x)


def test_a_loss_that_is_left_in_an_attribute_has_backward_macs():
    model = Auxiliary(nn.Linear(4, 2), nn.Linear(4, 100))
    with layerwatt.profile(model) as run:
        (model(torch.ones(4)).sum() + model.penalty).backward()
    assert macs_of(run)["1", "backward"] == 400


class Inverse(nn.Module):
    def forward(self, x):
        return torch.linalg.inv(x)


def test_rules_and_the_switch():
    def run_with(**options):
        model = Inverse()
        with layerwatt.profile(model, **options) as run:
            model(torch.eye(2))
        return macs_of(run)["", "forward"], len(warned(run, "no rule for aten::linalg_inv_ex"))

    assert run_with() == (0, 1)
    assert run_with(rules={Inverse: lambda *_: 24}) == (24, 0)
    assert run_with(count=False) == (None, 0)


@pytest.mark.parametrize("name", ["resnet18", "gpt2"])
def test_remembered_shapes_give_the_counts_and_bytes_that_torch_does(monkeypatch, name):
    build, loss = MODELS[name]
    model = build()

    def counted():
        with layerwatt.profile(model) as run:
            loss(model).backward()
        keys = ("name", "macs", "elementwise", "parameter_bytes", "output_bytes", "saved_bytes")
        return [[row[key] for key in keys] for row in run.report().to_dict()["layers"]]

    remembered = counted()
    monkeypatch.setattr(ShapeMemory, "run", lambda _, run, args, kwargs: run(*args, **kwargs))
    monkeypatch.setattr(ShapeMemory, "build", lambda _, outline: outline.build())
    assert remembered == counted()
    assert remembered[0][1] > 0
