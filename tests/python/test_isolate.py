import copy
import threading
import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

import layerwatt
from layerwatt._torch.bench import timing
from layerwatt._torch.bench.copies import clone_strided
from layerwatt._torch.bench.signature import work_signature
from support import Zone, mlp


@pytest.fixture(autouse=True)
def no_warm_up(monkeypatch):
    monkeypatch.setattr(timing, "WARM_UP_SECONDS", 0.0)
    monkeypatch.setattr(timing, "_ROUND_NANOS", 200_000)


def quickly(model, *args, **options):
    """Too brief for energy: for who is replayed, and on what."""
    report = layerwatt.isolate(model, args, **{"beside": False, "max_seconds": 1e-3} | options)
    facts = report.to_dict()
    assert not [one for one in facts["warnings"] if "cannot be replayed" in one]
    return {(row["name"], row["phase"]): row for row in facts["isolation"]["per_call"]}


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


class Both(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, hear):
        ctx.hear = hear
        hear("forward", x)
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        ctx.hear("backward", gradient)
        return gradient * 2, None


class SlowCounter:
    """Adds up planted joules, and shows them only every 100 ms."""

    def __init__(self, zone):
        self.joules = self.longest_delay = 0
        self._zone, self._stop = zone, threading.Event()
        self._thread = threading.Thread(target=self._show)

    def layer(self, joules):
        def burn(phase, _):
            time.sleep(0.001)
            self.joules += joules[phase]

        return Apply(lambda x: Both.apply(x, burn))

    def _show(self):
        start = shown = time.monotonic()
        while not self._stop.wait(0.1 - (time.monotonic() - start) % 0.1):
            self._zone.show(1e6 * (self.joules + 0.01 * (time.monotonic() - start)))
            self.longest_delay = max(self.longest_delay, time.monotonic() - shown - 0.1)
            shown = time.monotonic()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()


def test_layers_that_differ_only_in_a_callable_get_their_own_joules(sysfs, monkeypatch):
    monkeypatch.setattr(timing, "WARM_UP_SECONDS", 0.3)
    with SlowCounter(Zone(sysfs, "intel-rapl:0", "package-0")) as counter:
        planted = [{"forward": 0.04, "backward": 0.2}, {"forward": 0.12, "backward": 0.07}]
        model = nn.Sequential(*map(counter.layer, planted))
        x = torch.ones(2, requires_grad=True)
        report = layerwatt.isolate(model, (x,), beside=False, max_seconds=1.2).to_dict()
    assert report["energy"]["source"] == "measured"
    rows = {(row["name"], row["phase"]): row for row in report["layers"]}
    for name, joules in zip("01", planted, strict=True):
        found = {one: rows[name, one]["joules"] / rows[name, one]["calls"] for one in joules}
        # A busy machine blurs the moments of the updates, at both ends of a 0.3 s stretch.
        assert found == pytest.approx(joules, rel=0.15 + 2 * counter.longest_delay / 0.3)
    assert len({row["calls"] for row in rows.values()}) == 1
    parts = sum(rows[name, "forward"]["joules"] for name in "01")
    assert rows["", "forward"]["joules"] == pytest.approx(parts)
    owned = sum(row["self_joules"] for row in rows.values())
    assert owned + report["outside"][0]["joules"] == pytest.approx(report["energy"]["joules"])
    assert 0 < owned < report["energy"]["joules"]


def test_replays_get_the_real_inputs_and_gradients_even_in_place():
    heard = {"forward": set(), "backward": set()}

    def spy(x):
        y = Both.apply(x, lambda phase, tensor: heard[phase].add(tuple(tensor.tolist())))
        x.detach().add_(100)
        return y

    model = nn.Sequential(Apply(lambda x: x + 1), Apply(spy), Apply(lambda x: x.mul_(3)))
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    rows = quickly(model, x, loss=lambda y: y @ torch.tensor([1.0, 5.0]), beside=True)
    assert heard == {"forward": {(2, 3)}, "backward": {(3, 15)}}
    assert len(rows) == 8
    assert all(row["in_run"]["seconds"] > 0 for row in rows.values())


def test_everything_is_left_as_it_was():
    model = nn.Sequential(
        nn.Embedding(5, 4, max_norm=0.1), nn.BatchNorm1d(4), nn.Dropout(), nn.LazyLinear(2).eval()
    )
    model[1].weight.grad = torch.ones(4)
    seen = []
    model[2].register_forward_hook(lambda *_: seen.append(1))
    before, generator = copy.deepcopy(model[:3].state_dict()), torch.get_rng_state()
    rows = quickly(model, torch.arange(4), beside=True)
    assert ("3", "backward") in rows
    torch.testing.assert_close(model[:3].state_dict(), before, rtol=0, atol=0)
    assert model[1].weight.grad.tolist() == [1] * 4
    assert model[0].weight.grad is None
    assert [one.training for one in model] == [True, True, True, False]
    assert model[3].has_uninitialized_params()
    assert torch.equal(torch.get_rng_state(), generator)
    assert seen == [1]


def test_equal_layers_share_a_replay():
    model = nn.Sequential(
        *(nn.Linear(9, 9) for _ in range(3)), nn.LeakyReLU(0.1), nn.LeakyReLU(0.2)
    )
    with torch.no_grad():
        rows = quickly(model, torch.randn(8, 9))
    assert {phase for _, phase in rows} == {"forward"}
    assert [rows[str(i), "forward"]["same_as"] for i in range(5)] == [None, "0", "0", None, None]


class Cache:
    def __init__(self):
        self.keys = []


class Structured(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Identity()])
        self.read = Apply(self.remember)
        self.rnn = nn.LSTM(4, 4)

    def remember(self, batch, *, cache):
        assert not cache.keys
        cache.keys.append(batch["x"])
        return {"y": batch["x"].sin(), "unused": batch["x"].cos()}

    def forward(self, x, *, scale):
        for block in self.blocks:
            x = block(x)
        y = self.read({"x": x}, cache=Cache())["y"]
        y = checkpoint(torch.tanh, y, use_reentrant=True)
        return {"out": self.rnn(y)[0] * scale}


def test_keywords_structures_caches_and_checkpoints():
    rows = quickly(Structured(), torch.randn(2, 3, 4), kwargs={"scale": 2})
    backward = {name for name, phase in rows if phase == "backward"}
    assert backward == {"", "blocks.0", "blocks.1", "read", "rnn"}
    assert ("blocks.2", "forward") in rows


def test_modes_are_those_of_the_call():
    dtypes = set()
    inner = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    with torch.inference_mode():
        assert list(quickly(inner, torch.randn(1, 3, 8))) == [("", "forward")]  # It stays fused.
    model = nn.Sequential(Apply(lambda x: dtypes.add((x @ x).dtype) or x))
    with torch.autocast("cpu", torch.bfloat16):
        quickly(model, torch.ones(2, 2))
    assert dtypes == {torch.bfloat16}


def test_a_layer_that_cannot_be_replayed_is_named():
    state = {}
    model = nn.Sequential(
        Apply(lambda x: state.update(scale=2) or x), Apply(lambda x: x * state.pop("scale"))
    )
    report = layerwatt.isolate(model, (torch.ones(1),), beside=False, max_seconds=1e-3).to_dict()
    assert [row["name"] for row in report["layers"]] == ["", "0"]
    assert [one for one in report["warnings"] if one.startswith("1 forward cannot be replayed")]


def test_an_estimate_beside_a_given_run(tmp_path):
    model, x = nn.Sequential(), torch.randn(64, 64)
    model.add_module("a\x1b[2J<b>", nn.Linear(64, 64))
    with torch.no_grad():
        with layerwatt.profile(model, count=False) as run:
            for _ in range(500):
                model(x)
        report = layerwatt.isolate(model, (x,), beside=run.report())
    facts = report.to_dict()
    theirs, row = run.report().to_dict()["layers"][1], facts["isolation"]["per_call"][1]
    assert row["in_run"]["joules"] == pytest.approx(theirs["joules"] / 500)
    assert row["difference"] == pytest.approx(row["in_run"]["joules"] / row["alone"]["joules"] - 1)
    assert facts["energy"]["source"] == "estimated"
    assert "no sensor to settle" in str(report)
    assert "\x1b" not in str(report)
    assert "<b>" not in report._repr_html_()
    report.to_html(tmp_path / "page.html")
    report.to_csv(tmp_path / "rows.csv")
    assert "Linear" in (tmp_path / "rows.csv").read_text()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"model": len}, TypeError, "Wrap a function"),
        ({"args": torch.ones(4)}, TypeError, r"write \(x,\)"),
        ({"beside": "run.lw"}, TypeError, "run.report"),
        ({"max_seconds": float("nan")}, ValueError, "above 0"),
        ({"loss": lambda y: y}, TypeError, "one element"),
        ({"args": (torch.ones(4, device="meta"),)}, ValueError, "meta"),
        ({"args": (torch.ones(5),)}, RuntimeError, "shapes"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=words):
        layerwatt.isolate(**{"model": mlp(), "args": (torch.ones(4),)} | options)


@given(st.permutations(range(3)), st.integers(1, 3), st.integers(1, 3))
def test_a_copy_keeps_values_and_strides(order, step, repeats):
    tensor = torch.randn(4, 5, 1)[1:, ::step].expand(-1, -1, repeats).permute(order)
    copied = clone_strided(tensor)
    assert torch.equal(copied, tensor)
    assert work_signature(copied) == work_signature(tensor)
    assert copied.untyped_storage().data_ptr() != tensor.untyped_storage().data_ptr()
