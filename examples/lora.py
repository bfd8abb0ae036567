"""Fine-tunes SmolLM2-135M with LoRA, checkpointing and ragged batches. It downloads 270 MB.

It knows nothing of layerwatt. Profile it with: layerwatt run -- python examples/lora.py
"""

import peft
import torch
from transformers import AutoModelForCausalLM

MODEL = "HuggingFaceTB/SmolLM2-135M"
RANK = 8
BATCHES = [(2, 24), (1, 57), (3, 18), (2, 41), (1, 33), (4, 12), (2, 30), (1, 64)]  # Rows, tokens.


def main() -> None:
    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, use_cache=False)
    base.gradient_checkpointing_enable({"use_reentrant": False})
    base.enable_input_require_grads()
    adapters = peft.LoraConfig(r=RANK, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = peft.get_peft_model(base, adapters).train()
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad])
    for shape in BATCHES:
        tokens = torch.randint(base.config.vocab_size, shape)
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"loss {loss.item():.7f}")


if __name__ == "__main__":
    main()
