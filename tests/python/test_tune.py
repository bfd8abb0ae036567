"""`tune`. What it decides from its timings is tested in tune_test.cpp, on simulated ones."""

import copy
import math
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import layerwatt
from layerwatt import _core
from layerwatt._torch.bench import timing
from layerwatt._torch.tune import candidate, search, settings
from support import Fn, Ticking, Zone, mlp

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.arange(8.0).view(2, 4)
LONG = 10_000  # Seconds that no test comes near.


@pytest.fixture(autouse=True)
def short_loops(monkeypatch):
    monkeypatch.setattr(timing, "WARM_UP_SECONDS", 0.01)
    monkeypatch.setattr(search, "_EVIDENCE_SECONDS", 0)
    monkeypatch.setattr(search, "_FRESH_PAIRS", 6)
    monkeypatch.setattr(search, "_COMPILE_SECONDS", math.inf)
    monkeypatch.setattr(_core.Gauge, "next_seconds", lambda *_: 0.2)


@pytest.fixture
def no_pairs(monkeypatch):
    """Trials are made and checked, but not timed."""
    monkeypatch.setattr(_core.PairedTrial, "is_undecided", lambda *_: False)


def tuned(model, args=(X,), **options):
    return layerwatt.tune(model, args, **{"max_seconds": LONG, "trials": [], **options})


def trials_of(tuning):
    return {row["name"]: row for row in tuning.to_dict()["trials"]}


class Wasteful(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.loops = self.more_loops = 200_000

    def forward(self, x):
        sum(range(self.loops + self.more_loops + 2000))
        return super().forward(x)


def setting(name, value):
    def change(model):
        setattr(model, name, value)
        return model

    return change


def test_winners_are_combined_and_the_printed_code_makes_the_change(tmp_path):
    model = Wasteful()
    changes = {"one": setting("loops", 0), "it's $two": setting("more_loops", 0)}
    grid = layerwatt.Grid(grams_per_kwh=100, price_per_kwh=2)
    tuning = tuned(model, changes=changes, steps=1000, grid=grid)
    found = tuning.to_dict()
    best, saved = found["best"], found["saved"]
    assert sorted(best["name"].split(" + ")) == sorted(changes)
    assert 0 < best["saving_low"] < best["saving"] < best["saving_high"] < 1
    assert (best["accepted"], best["reason"], best["pairs"]) == (True, None, 6)
    joules = 1000 * 2 * found["baseline"]["joules_per_sample"] * best["saving"]
    assert saved["kwh"] == pytest.approx(joules / 3.6e6)
    assert (saved["cost"], saved["kg_co2e"]) == pytest.approx((2 * saved["kwh"], saved["kwh"] / 10))
    assert (found["source"], model.loops) == ("estimated", 200_000)
    assert "saves an estimated" in " ".join(str(tuning).split())

    names = {"torch": torch, "model": copy.deepcopy(model), "changes": changes}
    exec(tuning.code, names)
    assert (names["model"].loops, names["model"].more_loops) == (0, 0)
    assert torch.equal(names["step"](X), model(X))
    pytest.importorskip("matplotlib").use("Agg")
    labels = tuning.plot(tmp_path / "plot.png").figure.legends[0].get_texts()
    assert [one.get_text() for one in labels[:3]] == ["Pareto front", "0  baseline", "1  one"]


def test_a_sensor_makes_it_a_measurement_and_nothing_may_help(sysfs):
    with Ticking({Zone(sysfs, "intel-rapl:0", "package-0"): 50}):
        tuning = tuned(Wasteful(), changes={"worse": setting("loops", 4_000_000)})
    found = tuning.to_dict()
    assert (found["source"], found["best"], found["saved"], tuning.code) == (
        "measured",
        *[None] * 3,
    )
    assert not found["trials"][0]["accepted"]
    assert str(tuning).startswith("layerwatt: no change was shown to save energy.")


def test_a_trial_that_fails_or_differs_is_a_row_with_its_reason():
    def full(_):
        raise torch.cuda.OutOfMemoryError("out of memory.\nAnd more")

    def then(function):
        return lambda model: nn.Sequential(model, Fn(function))

    changes = {
        "full": full,
        "nothing": lambda _: None,
        "scaled": then(lambda y: 1.5 * y),
        "nan": then(lambda y: y * math.nan),
        "steeper": then(lambda y: 3 * y - 2 * y.detach()),
    }
    rows = trials_of(tuned(mlp(), loss=torch.sum, changes=changes))
    assert {name: row["reason"] for name, row in rows.items()} == {
        "full": "It failed: OutOfMemoryError: out of memory.",
        "nothing": "It failed: TypeError: the change must return the model, not NoneType.",
        "scaled": "Its outputs differ from the baseline's by 0.5, and the tolerance is 0.02.",
        "nan": "Its outputs are not finite where the baseline's are, or have other shapes.",
        "steeper": "Its gradients differ from the baseline's by 2, and the tolerance is 0.02.",
    }
    assert {(row["accepted"], row["saving"]) for row in rows.values()} == {(False, None)}


def small_cnn():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(16, 2)
    return nn.Sequential(*layers)


def test_the_evidence_chooses_the_trials_and_each_gives_the_baselines_results(no_pairs):
    model, images = small_cnn(), torch.rand(4, 3, 4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True)
    for options, own in (
        ({}, {"inference_mode", "batch_size=64"}),
        ({"loss": torch.sum, "optimizer": optimizer}, {"optimizer=fused", "optimizer=foreach"}),
    ):
        rows = trials_of(tuned(model, (images,), trials=None, **options))
        shared = {"autocast=bfloat16", "channels_last", "batch_size=16", "compile"}
        assert {name for name in rows if "threads" not in name} == own | shared
        assert rows["batch_size=16"]["alters_training"] == bool(options)
        assert 1e-4 < rows["autocast=bfloat16"]["output_difference"] < 0.05
        for name in {"channels_last", *own}:
            assert rows[name]["output_difference"] < 1e-5, rows[name]
            assert (rows[name]["gradient_difference"] or 0) < 1e-4, rows[name]


def test_the_trials_of_a_model_from_transformers(no_pairs):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    model, tokens = transformers.LlamaForCausalLM(config), torch.arange(8).view(2, 4)
    model.gradient_checkpointing_enable()
    options = {"kwargs": {"input_ids": tokens, "labels": tokens}, "loss": lambda y: y.loss}
    rows = trials_of(tuned(model, (), trials=["attention", "checkpointing"], **options))
    assert rows.keys() == {"attention=eager", "attention=math", "checkpointing=off"}
    assert all(row["gradient_difference"] < 1e-4 for row in rows.values()), rows
    assert (model.is_gradient_checkpointing, model.config._attn_implementation) == (True, "sdpa")


def test_compiling_is_tried_when_named(no_pairs, monkeypatch):
    compile_model = torch.compile
    monkeypatch.setattr(torch, "compile", lambda model: compile_model(model, backend="eager"))
    (row,) = trials_of(tuned(mlp(), trials="compile")).values()
    assert (row["output_difference"], row["one_off_seconds"] > 0) == (0, True)
    assert "model = torch.compile(model)" in row["code"]


def test_the_limit_on_memory(no_pairs):
    changes = {"greedy": lambda model: nn.Sequential(model, Fn(lambda y: y + torch.zeros(1000)[0]))}
    tuning = tuned(nn.Linear(4, 4), changes=changes, max_memory=1000)
    assert tuning.to_dict()["baseline"]["peak_bytes"] == 32
    assert (
        trials_of(tuning)["greedy"]["reason"] == "A step holds 4064 bytes, and max_memory is 1000."
    )


def test_a_loaders_workers_are_timed_but_the_estimate_cannot_judge_them():
    generator = torch.Generator().manual_seed(1)
    data = TensorDataset(torch.rand(9, 4), torch.zeros(9, dtype=torch.long))
    loader = DataLoader(data, 2, shuffle=True, generator=generator)
    before = generator.get_state()
    tuning = tuned(mlp(), loader, loss=nn.CrossEntropyLoss(), trials=["workers", "batch_size"])
    *workers, larger = trials_of(tuning).values()
    assert workers
    for row in workers:
        assert (row["saving"], row["slowdown"] > 0) == (None, True)
        assert "workers" in row["reason"]
    assert (larger["name"], larger["alters_training"], larger["accepted"]) == (
        "batch_size=8",
        True,
        False,
    )
    assert torch.equal(generator.get_state(), before)


@pytest.mark.parametrize("error", [None, KeyboardInterrupt])
def test_the_callers_things_are_as_they_were(error, monkeypatch):
    model, images = small_cnn(), torch.rand(4, 3, 4, 4)
    optimizer = torch.optim.Adam(model.parameters())
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    model(images).sum().backward()
    optimizer.step()
    threads = torch.get_num_threads()
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(threads + 1))
    hidden = {0: model}.get  # It reaches the caller's model, as a global would.
    calls = []

    def loss(output):
        calls.append(torch.get_num_threads())
        if error and calls.count(threads + 1) > 2:
            raise error
        return output.sum() + hidden(0)[0].weight.square().sum() + random.random()

    def state():
        gradients = [one.grad for one in model.parameters()]
        tensors = (
            model.state_dict(),
            optimizer.state_dict()["state"],
            gradients,
            torch.get_rng_state(),
        )
        rest = random.getstate(), torch.get_num_threads(), torch.is_grad_enabled(), model.training
        return copy.deepcopy((tensors, (rest, optimizer.state_dict()["param_groups"])))

    with torch.no_grad():
        before = state()
        try:
            tuned(model, (images,), loss=loss, optimizer=optimizer, trials=["threads", "optimizer"])
        except KeyboardInterrupt:
            calls.append(KeyboardInterrupt)
        after = state()
    assert threads + 1 in calls
    assert (KeyboardInterrupt in calls) == bool(error)
    torch.testing.assert_close(after[0], before[0], rtol=0, atol=0)
    assert after[1] == before[1]


def test_a_change_of_torchs_settings_holds_only_for_its_own_calls():
    def change(model):
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("medium")
        model.is_changed = True
        return model

    class Spy(nn.Linear):
        is_changed = False

        def forward(self, x):
            seen.add((self.is_changed, torch.backends.cudnn.benchmark))
            return super().forward(x)

    seen, before = set(), settings.read_settings()
    assert trials_of(tuned(Spy(4, 4), changes={"flags": change}))["flags"]["pairs"] > 0
    assert seen == {(False, False), (True, True)}
    assert (settings.read_settings(), torch.get_float32_matmul_precision()) == (before, "highest")


def test_a_compiled_forward_method_runs_on_the_copy():
    model = nn.Sequential(nn.BatchNorm1d(4))
    model.forward = torch.compile(model.forward, backend="eager")
    tuned(model)
    assert model[0].num_batches_tracked == 0


def test_a_change_may_not_take_the_parameters_from_the_optimizer():
    class Blocked(torch.optim.SGD):
        def step(self):
            assert self.block_size == 8

    model = mlp()
    optimizer = Blocked(model.parameters())
    optimizer.block_size = 8
    tuning = tuned(model, loss=torch.sum, optimizer=optimizer, changes={"new": copy.deepcopy})
    assert "replaces parameters that the optimizer has" in trials_of(tuning)["new"]["reason"]


def test_the_code_for_channels_last_converts_the_optimizers_state(no_pairs):
    model, images = small_cnn(), torch.rand(4, 3, 4, 4)
    optimizer = torch.optim.Adam(model.parameters())
    model(images).sum().backward()
    optimizer.step()
    tuning = tuned(model, (images,), loss=torch.sum, optimizer=optimizer, trials="channels_last")
    names = {"torch": torch, "model": model, "optimizer": optimizer}
    exec(trials_of(tuning)["channels_last"]["code"], names)
    weight = model[0].weight
    assert optimizer.state[weight]["exp_avg"].stride() == weight.stride() == (27, 1, 9, 3)


def test_with_no_time_no_trial_is_begun():
    made = []
    (row,) = trials_of(tuned(mlp(), changes={"late": made.append}, max_seconds=1e-6)).values()
    assert (made, row["reason"]) == (
        [],
        "There was too little time to measure it. Raise max_seconds.",
    )


class Stream(IterableDataset):
    def __iter__(self):
        yield X


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": len}, "must be a torch.nn.Module"),
        ({"model": Fn(len)}, "returns no tensor"),
        ({"model": mlp().to("meta")}, "meta device"),
        ({"args": X}, r"write \(x,\)"),
        ({"args": DataLoader(Stream())}, "reads a stream"),
        ({"args": DataLoader([])}, "gives no batch"),
        ({"args": DataLoader([X]), "kwargs": {"a": 1}}, "Put kwargs into its batches"),
        ({"loss": 3}, "loss must be a function"),
        ({"optimizer": torch.optim.SGD(mlp().parameters())}, "needs loss="),
        ({"trials": ["fp8"]}, "Unknown trial 'fp8'. Choose from: threads"),
        ({"changes": [len]}, "changes must be a dict"),
        ({"max_seconds": 0}, "max_seconds cannot be 0"),
        ({"tolerance": math.nan}, "tolerance cannot be nan"),
        ({"max_memory": "8GB"}, "max_memory cannot be '8GB'"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tuned(**{"model": mlp(), **options})


@given(st.lists(st.floats(width=32), min_size=1, max_size=6), st.floats(0, 2))
def test_a_difference_is_relative_and_passes_over_equal_infinities(values, error):
    wanted = torch.tensor([1, *values], dtype=torch.double)
    assert candidate.difference([wanted * (1 + error)], [wanted]) == pytest.approx(error, abs=1e-9)


def test_advice_names_the_trial_that_tests_it():
    class Slow(TensorDataset):
        def __getitem__(self, index):
            sum(range(3_000_000))
            return super().__getitem__(index)

    model = mlp()
    with layerwatt.profile(model) as run:
        for (x,) in DataLoader(Slow(torch.ones(8, 4))):
            model(x)
    assert {one["kind"]: one["trial"] for one in run.report().to_dict()["advice"]}[
        "input"
    ] == "workers"
    assert 'layerwatt.tune(..., trials=["workers"])' in run.report().table()
