"""The MACs of a Llama, worked out from its configuration alone."""


class LlamaMacs:
    def __init__(self, config):
        self.blocks, self.width = config.num_hidden_layers, config.hidden_size
        self.key_width = self.width * config.num_key_value_heads // config.num_attention_heads
        self.down = self.width * config.intermediate_size
        self.linears = 2 * self.width * (self.width + self.key_width) + 3 * self.down
        self.head = self.width * config.vocab_size

    def generate(self, prompt, new):
        """Only the last position of each call goes through the head."""
        pairs = prompt**2 + sum(range(prompt + 1, prompt + new))
        tokens = prompt + new - 1
        return self.blocks * (tokens * self.linears + 2 * self.width * pairs) + new * self.head

    def lora_step(self, batch, length, rank, reentrant):
        """With adapters on queries and values, checkpointing, and inputs that need gradients."""
        tokens = batch * length
        frozen = self.blocks * tokens * self.linears
        adapters = self.blocks * tokens * rank * (3 * self.width + self.key_width)
        attention = self.blocks * 2 * self.width * tokens * length
        # The newer checkpoint stops once it has the last tensor that the block saved.
        skipped = 0 if reentrant else self.blocks * tokens * self.down
        return {
            "forward": frozen + adapters + attention + tokens * self.head,
            "backward": frozen + 2 * (adapters + attention) + tokens * self.head,
            "recompute": frozen + adapters + attention - skipped,
        }
