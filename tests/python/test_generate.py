"""Prefill, decode and joules per token in transformers' `generate()`."""

import sys
import threading
import time

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

import layerwatt
from layerwatt._torch.capture import generation, tokens
from region_support import region_calls, regions_of, run_example
from support import PAUSE, run_python, warned

PAD = 0
PROMPTS = {
    "input_ids": torch.tensor([[PAD, PAD, 5, 6], [7, 8, 9, 10]]),
    "attention_mask": torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]]),
}
ONE = torch.tensor([[3, 4, 5, 6, 3, 4]])
SPECIAL = {"pad_token_id": PAD, "bos_token_id": 2, "eos_token_id": None}


def make_gpt():
    torch.manual_seed(1)
    config = transformers.GPT2Config(
        vocab_size=16, n_embd=8, n_layer=1, n_head=1, initializer_range=0.5, **SPECIAL
    )
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.fixture(scope="module")
def gpt():
    return make_gpt()


def profiled(model, *args, **kwargs):
    with layerwatt.profile(model, count=False) as run:
        output = model.generate(*args, **kwargs)
    return output, run


def tokens_of(run):
    regions = regions_of(run)
    return tuple(regions[f"generate.{part}"]["tokens"] for part in ("prefill", "decode", "total"))


@settings(max_examples=10)
@given(
    seed=st.integers(0, 99),
    beams=st.integers(1, 3),
    sample=st.booleans(),
    many=st.booleans(),
    ends=st.lists(st.integers(1, 15), min_size=1, max_size=3, unique=True),
)
def test_the_result_is_unchanged_and_padding_is_not_counted(gpt, seed, beams, sample, many, ends):
    options = PROMPTS | {
        "max_new_tokens": 6,
        "num_beams": beams,
        "do_sample": sample,
        "num_return_sequences": 2 if many and (sample or beams > 1) else 1,
        "eos_token_id": ends,
        "suppress_tokens": [PAD],
    }
    torch.manual_seed(seed)
    expected, state = gpt.generate(**options), torch.get_rng_state()
    torch.manual_seed(seed)
    output, run = profiled(gpt, **options)
    assert torch.equal(output, expected)
    assert torch.equal(torch.get_rng_state(), state)
    new = sum(
        next((place + 1 for place, token in enumerate(row) if token in ends), len(row))
        for row in output[:, 4:].tolist()
    )
    assert tokens_of(run) == (6, new - len(output) or None, new)


def test_the_first_forward_pass_is_the_prefill():
    model = make_gpt()
    starts = []

    def slow(*_):
        starts.append(time.monotonic())
        time.sleep(4 * PAUSE if len(starts) == 1 else PAUSE)

    model.register_forward_pre_hook(slow)
    _, run = profiled(model, ONE, max_new_tokens=3, return_dict_in_generate=True)
    prefill, decode, total = (
        regions_of(run)[f"generate.{part}"] for part in ("prefill", "decode", "total")
    )
    assert prefill["seconds"] >= 4 * PAUSE
    assert decode["seconds"] >= starts[2] - starts[1] + PAUSE
    assert prefill["seconds"] + decode["seconds"] == pytest.approx(total["seconds"])
    assert prefill["joules"] + decode["joules"] == pytest.approx(total["joules"])
    assert decode["joules_per_token"] == pytest.approx(decode["joules"] / 2)
    assert tokens_of(run) == (6, 2, 3)


def test_a_request_is_a_step_and_its_layers_are_split_by_stage(gpt):
    with layerwatt.profile(gpt) as run:
        for _ in range(3):
            gpt.generate(**PROMPTS, max_new_tokens=5)
    report = run.report().to_dict()
    assert (report["steps"]["source"], report["steps"]["count"]) == ("requests", 3)
    assert [report["throughput"][f"{unit}_per_step"] for unit in ("samples", "tokens")] == [2, 10]
    generation = report["generation"]
    first, later = generation["first_token_seconds"], generation["token_seconds"]
    assert (first["count"], later["count"]) == (3, 12)
    assert 0 < later["p50"] <= later["p90"] <= later["p99"]
    prefill, decode, whole = (
        next(row for row in rows if row["name"] == "lm_head")
        for rows in (generation["prefill"], generation["decode"], report["layers"])
    )
    assert (prefill["calls"], decode["calls"]) == (3, 12)
    for figure in ("seconds", "joules"):
        assert prefill[figure] + decode[figure] == pytest.approx(whole[figure])
    assert {"prefill", "decode", "Latency:"} <= set(run.report().table().split())


def test_a_transcription_is_one_step():
    parts = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in parts.items()}
    config = transformers.WhisperConfig(
        vocab_size=16,
        d_model=8,
        num_mel_bins=4,
        max_source_positions=5,
        decoder_start_token_id=2,
        begin_suppress_tokens=None,
        **sizes,
        **SPECIAL | {"eos_token_id": 1},
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    with layerwatt.profile(model) as run:
        for _ in range(2):
            model.generate(torch.randn(1, 4, 10), min_new_tokens=4, max_new_tokens=4)
    report = run.report().to_dict()
    assert (report["steps"]["source"], report["steps"]["count"]) == ("requests", 2)
    assert report["throughput"]["tokens_per_step"] == 4


def test_a_sequence_ends_where_the_users_rule_stops_it(gpt):
    def rule(ids, scores, **_):
        return torch.tensor([ids.shape[1] >= 6, False])

    _, run = profiled(gpt, **PROMPTS, max_new_tokens=5, stopping_criteria=[rule])
    assert tokens_of(run) == (6, 5, 7)


def test_prompts_in_other_forms(gpt):
    _, run = profiled(gpt, PROMPTS["input_ids"], max_new_tokens=2)  # The mask is inferred.
    assert tokens_of(run) == (6, 2, 4)
    _, run = profiled(gpt, inputs_embeds=torch.randn(2, 5, 8), max_new_tokens=2)
    assert tokens_of(run) == (10, 2, 4)
    _, run = profiled(gpt, max_new_tokens=2)
    assert tokens_of(run) == (None, 1, 2)


@pytest.mark.filterwarnings("ignore:.*past_key_values")
def test_a_cached_prefix_is_not_counted_again(gpt):
    cache = transformers.DynamicCache()
    gpt.generate(ONE[:, :4], max_new_tokens=1, past_key_values=cache)
    _, run = profiled(gpt, ONE, max_new_tokens=3, past_key_values=cache)
    assert tokens_of(run) == (2, 2, 3)


@pytest.mark.parametrize("beams", [1, 2])
def test_an_encoder_decoder(beams):
    config = transformers.T5Config(
        vocab_size=16, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=1, **SPECIAL
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    options = {"decoder_start_token_id": PAD, "suppress_tokens": [PAD], "num_beams": beams}
    output, run = profiled(model, **PROMPTS, max_new_tokens=3, **options)
    assert output.shape == (2, 4)
    assert tokens_of(run) == (6, 4, 6)


def test_an_assistants_drafts_are_not_counted(gpt):
    _, run = profiled(gpt, ONE, max_new_tokens=8, assistant_model=make_gpt())
    prompt, decoded, new = tokens_of(run)
    assert (prompt, new) == (6, 8)
    assert (decoded or 0) < 7  # The twin's first drafts are accepted in the first step.
    assert set(region_calls(run).values()) == {1}


def test_no_value_is_read_from_a_tensor_before_the_end(gpt):
    class Reads(TorchFunctionMode):
        count = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.count += function.__name__ in ("item", "tolist", "cpu", "__bool__", "__int__")
            return function(*args, **(kwargs or {}))

    def reads_by_last_step():
        seen = []

        def rule(*_, **__):
            seen.append(reads.count)
            return torch.tensor([False, False])

        with Reads() as reads:
            gpt.generate(**PROMPTS, max_new_tokens=4, stopping_criteria=[rule])
        return seen[-1]

    bare = reads_by_last_step()
    with layerwatt.profile(gpt, count=False) as run:
        assert reads_by_last_step() == bare > 0
    assert tokens_of(run) == (6, 6, 8)


def test_counts_that_are_still_on_their_way_are_not_waited_for(gpt, monkeypatch):
    """With a stand-in for the CUDA event that follows each copy."""

    class Event:
        done = False

        def query(self):
            return self.done

        def synchronize(self):
            self.done = True

    def fetch(call, count):
        call._copies.append(event)
        return count

    event = Event()
    monkeypatch.setattr(generation._Call, "_fetch", fetch)
    with layerwatt.profile(gpt, count=False) as run:
        gpt.generate(**PROMPTS, max_new_tokens=2)
        gpt.generate(**PROMPTS, max_new_tokens=2)
        assert not event.done
        generation.flush()
    assert tokens_of(run) == (12, 4, 8)


def test_calls_on_threads_add_up(gpt):
    with layerwatt.profile(gpt, count=False) as run:
        threads = [
            threading.Thread(target=gpt.generate, args=[ONE], kwargs={"max_new_tokens": count})
            for count in (3, 5)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert tokens_of(run) == (12, 6, 8)


def test_a_failed_call_is_passed_on_and_warned_of(gpt):
    def rule(ids, *_, **__):
        if ids.shape[1] > 7:
            raise KeyError("mine")
        return torch.tensor([False])

    with layerwatt.profile(gpt, count=False) as run:
        with pytest.raises(KeyError, match="mine"):
            gpt.generate(ONE, max_new_tokens=3, stopping_criteria=[rule])
        gpt.generate(ONE, max_new_tokens=3)
    assert tokens_of(run) == (12, 2, 3)
    assert warned(run, "were not returned")


def test_a_fault_in_counting_leaves_the_tokens_unknown(gpt, monkeypatch):
    monkeypatch.setattr(tokens.Tokens, "note_step", None)
    output, run = profiled(gpt, ONE, max_new_tokens=3)
    assert output.shape == (1, 9)
    assert tokens_of(run) == (None, None, None)
    assert warned(run, "could not be counted (TypeError)")


def test_a_loop_of_the_users_own_is_one_region(gpt):
    _, run = profiled(gpt, ONE, max_new_tokens=3, custom_generate=lambda model, ids, **_: ids)
    assert region_calls(run) == {"generate.total": 1}
    assert warned(run, "cannot be followed")


def test_a_compiled_model_keeps_its_graphs():
    def graphs_of(model):
        graphs = []
        torch._dynamo.reset()
        block = model.transformer.h[0].mlp
        block.compile(backend=lambda graph, _: graphs.append(graph.code) or graph, dynamic=False)
        model.generate(ONE, max_new_tokens=3)
        return graphs

    bare, model = graphs_of(make_gpt()), make_gpt()
    with layerwatt.profile(model, count=False) as run:
        assert graphs_of(model) == bare != []
    assert tokens_of(run) == (6, 2, 3)


def test_nothing_is_left_behind(gpt):
    def state():
        classes = transformers.GenerationMixin, transformers.StoppingCriteriaList
        return [dict(vars(one)) for one in classes], set(vars(gpt)), list(sys.meta_path)

    before = state()
    profiled(gpt, ONE, max_new_tokens=2)
    assert state() == before


def test_transformers_may_be_imported_inside_the_profile():
    done = run_python("""
        import sys, layerwatt, torch
        with layerwatt.profile(count=False) as run:
            assert "transformers" not in sys.modules
            from transformers import GPT2Config, GPT2LMHeadModel
            model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1))
            model.generate(torch.tensor([[1, 2]]), max_new_tokens=3)
        loader = sys.modules["transformers.generation.utils"].__loader__
        assert not any("layerwatt" in type(one).__module__ for one in [loader, *sys.meta_path])
        print([region["tokens"] for region in run.report().to_dict()["regions"]])
    """)
    assert done.stdout == "[3, 2, 2]\n", done.stderr


def test_the_distilgpt2_example(capsys, monkeypatch):
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    except Exception as error:  # noqa: BLE001 - each HTTP client has its own
        pytest.skip(f"distilgpt2 cannot be downloaded: {type(error).__name__}")
    runs = []
    profile = layerwatt.profile
    monkeypatch.setattr(layerwatt, "profile", lambda model: runs.append(profile(model)) or runs[0])
    example = run_example("generate.py")
    assert "generate.decode" in capsys.readouterr().out
    tokenizer = transformers.AutoTokenizer.from_pretrained(example["MODEL"])
    prompt = sum(len(tokenizer.encode(text)) for text in example["PROMPTS"])
    assert tokens_of(runs[0]) == (prompt, 22, 24)
    assert regions_of(runs[0])["generate.decode"]["joules_per_token"] > 0


def test_the_prompts_padding_is_told(gpt):
    with layerwatt.profile(gpt) as run:
        for _ in range(3):
            gpt.generate(**PROMPTS, max_new_tokens=2)
    assert run.report().to_dict()["throughput"]["padding_share"] == pytest.approx(2 / (8 + 2))
