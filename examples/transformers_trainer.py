"""Trains a small GPT-2 to count, with Hugging Face's Trainer. Its energy joins the usual logs."""

import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from layerwatt.transformers import EnergyCallback


def main() -> None:
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=128, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    rows = [torch.arange(start, start + 16) for start in range(1, 97)]
    data = [{"input_ids": row, "labels": row} for row in rows]

    energy = EnergyCallback()
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            num_train_epochs=2,
            learning_rate=3e-3,
            logging_steps=5,
            eval_strategy="epoch",
            save_strategy="no",
            report_to="none",  # Or "tensorboard", "wandb", "mlflow"...
            disable_tqdm=True,
        )
        model = GPT2LMHeadModel(config)
        Trainer(
            model, arguments, train_dataset=data[:80], eval_dataset=data[80:], callbacks=[energy]
        ).train()
    print(energy.report().table(depth=2))


if __name__ == "__main__":
    main()
