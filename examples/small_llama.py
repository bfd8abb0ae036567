"""Fine-tunes a small Llama with LoRA, takes the report's advice, and compares the two runs.

The model is random, so nothing is downloaded.
"""

import peft
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import layerwatt

STEPS = 14
ROWS, LENGTH, VOCABULARY = 8, 48, 512


def fine_tune(checkpoints: bool) -> layerwatt.Report:
    torch.manual_seed(0)
    base = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=VOCABULARY,
            hidden_size=96,
            intermediate_size=256,
            num_hidden_layers=6,
            num_attention_heads=4,
            use_cache=False,
        )
    )
    if checkpoints:
        base.gradient_checkpointing_enable({"use_reentrant": False})
    adapters = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = peft.get_peft_model(base, adapters).train()
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad])
    with layerwatt.profile(model, grid=layerwatt.Grid(price_per_kwh=0.25)) as run:
        for _ in range(STEPS):
            tokens = torch.randint(VOCABULARY, (ROWS, LENGTH))
            mask = torch.arange(LENGTH) < torch.randint(12, LENGTH + 1, (ROWS, 1))
            labels = tokens.masked_fill(~mask, -100)
            model(input_ids=tokens, attention_mask=mask.long(), labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return run.report()


def main() -> None:
    before = fine_tune(checkpoints=True)
    print(before, end="\n\n")
    print(layerwatt.compare(before, fine_tune(checkpoints=False), per="token"))


if __name__ == "__main__":
    main()
