"""What a token of distilgpt2 costs to read and to write. It downloads the model (350 MB)."""

from transformers import AutoModelForCausalLM, AutoTokenizer

import layerwatt

MODEL = "distilbert/distilgpt2"
PROMPTS = ["The cheapest electricity is the kind that", "A joule is"]


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    prompts = tokenizer(PROMPTS, return_tensors="pt", padding=True)

    with layerwatt.profile(model) as run:
        output = model.generate(**prompts, max_new_tokens=12, pad_token_id=tokenizer.pad_token_id)

    print(*tokenizer.batch_decode(output, skip_special_tokens=True), sep="\n", end="\n\n")
    print(run.report().table(depth=2))


if __name__ == "__main__":
    main()
