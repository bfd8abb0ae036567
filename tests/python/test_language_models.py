"""The MACs of language models, whose shapes change at every call, against arithmetic."""

import re

import pytest
import torch

import layerwatt
from arithmetic import LlamaMacs
from region_support import run_example
from support import rows_of, warned

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")


def tiny_llama():
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=4096,
        pad_token_id=0,
    )
    return transformers.LlamaForCausalLM(config)


@pytest.mark.parametrize("prompts", [(3, 200), (200, 3)])
def test_generate_with_a_growing_cache(prompts):
    model, new = tiny_llama().eval(), 2000
    with layerwatt.profile(model) as run:
        for length in prompts:
            model.generate(torch.full((1, length), 5), min_new_tokens=new, max_new_tokens=new)
    right = sum(LlamaMacs(model.config).generate(length, new) for length in prompts)
    rows = rows_of(run)
    # Some releases make the rotary table with a product, and others without.
    assert rows["", "forward"]["macs"] - rows["model.rotary_emb", "forward"]["macs"] == right
    assert not warned(run, "MACs")


@pytest.mark.parametrize("reentrant", [True, False])
def test_lora_with_checkpointing_and_ragged_batches(reentrant):
    import peft

    base = tiny_llama()
    base.config.use_cache = False
    base.gradient_checkpointing_enable({"use_reentrant": reentrant})
    base.enable_input_require_grads()
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model, shapes = peft.get_peft_model(base, config).train(), [(2, 7), (1, 30), (3, 4), (2, 7)]
    with layerwatt.profile(model) as run:
        for shape in shapes:
            tokens = torch.full(shape, 5)
            model(input_ids=tokens, labels=tokens).loss.backward()
    macs = {key: row["macs"] for key, row in rows_of(run).items()}
    macs["", "forward"] -= macs["base_model.model.model.rotary_emb", "forward"]
    steps = [LlamaMacs(base.config).lora_step(*shape, 2, reentrant) for shape in shapes]
    for phase in ("forward", "backward", "recompute"):
        assert macs["", phase] == sum(step[phase] for step in steps), phase
    assert not warned(run, "MACs")


def test_the_example_s_default_report_answers_the_eight_questions(capsys):
    run_example("small_llama.py")
    text = " ".join(capsys.readouterr().out.split())
    for answer in (
        r"layers\.\* x6 .*self_attn .*mlp .*By type: Linear \d",
        r"14 steps of .*J per step",
        r"J a token .*J a sample \(8 a step\), from the model's inputs; [\d.]+% is padding",
        r"Forecast: 1000 steps take .* kWh, .* CO2e, cost",
        r"Memory: peak [\d.]+ MB on the CPU, in the .* activations [\d.]+ MB",
        r"MFU [\d.]+% of .*\(measured, .* bound by compute",
        r"advice: Recompute .* saves about [\d.]+ MB",
        r"advice: Padding",
        r"before .*after .* token ",
    ):
        assert re.search(answer, text), answer
