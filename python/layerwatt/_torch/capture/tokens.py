"""Counts the tokens of one call of `generate()`, on their own device and without reading them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

Count = int | torch.Tensor


class Tokens:
    """The token counts of one call, updated as it runs. A count of 0 is reported as unknown."""

    def __init__(self, model: Any, inputs: Any, arguments: Mapping[str, Any]) -> None:
        self.prompt: Count = 0
        self._config: Any = None
        self._start: int | None = None  # The length of the sequences before the first new token.
        self._first = 0  # The tokens that each sequence gains from the first step.
        self._gained = 0
        self._stops: list[torch.Tensor] = []
        self._shape: torch.Size | None = None  # Of a prompt that is made of tokens.
        self._cached: Count = 0
        if arguments.get("encoder_outputs") is not None:
            return
        for prompt in (arguments.get("inputs_embeds"), arguments.get("input_ids"), inputs):
            if isinstance(prompt, torch.Tensor):
                # Floating-point input, embeddings aside, is audio or images and has no tokens.
                if prompt is arguments.get("inputs_embeds") or not prompt.is_floating_point():
                    self._shape = prompt.shape[:2]
                break
        for name in ("cache", "past_key_values"):
            if hasattr(arguments.get(name), "get_seq_length"):
                # Adding 0 makes a copy: the length may be a tensor that the cache keeps changing.
                own = not model.config.is_encoder_decoder
                self._cached = arguments[name].get_seq_length() + 0 if own else 0
        self.note_mask(arguments.get("attention_mask"))

    def note_mask(self, mask: torch.Tensor | None) -> None:
        """Counts the prompt, less its padding and whatever the caller's cache holds already."""
        if self._shape is None:
            return
        rows, length = self._shape
        # A longer mask covers the cache as well, and the prompt is then only what is new.
        fresh = length - self._cached if mask is None or mask.shape[1] == length else length
        if mask is None:
            self.prompt = rows * fresh
        else:
            fresh = fresh.to(mask.device) if isinstance(fresh, torch.Tensor) else fresh
            from_end = torch.arange(mask.shape[1], 0, -1, device=mask.device)
            self.prompt = ((mask != 0) & (from_end <= fresh)).sum()

    def note_settings(self, config: Any, length: int) -> None:
        self._config, self._start = config, length

    def note_step(self, sequences: torch.Tensor, stops: torch.Tensor) -> None:
        if self._start is None:
            return
        self._gained = sequences.shape[1] - self._start
        self._first = self._first or self._gained
        if len(sequences) > 1 and not self._has_beams():
            self._stops.append(stops)

    def end_first_step(self) -> None:
        """Some releases show an assistant's drafts as a step, before the model has checked them."""
        self._first = self._gained

    def new(self, result: Any) -> tuple[Count, Count]:
        """The new tokens that are returned, and those of them that came after the first step."""
        sequences = getattr(result, "sequences", result)
        if self._start is None or not isinstance(sequences, torch.Tensor) or sequences.dim() != 2:
            return 0, 0
        new = sequences[:, self._start :]
        rows, length = new.shape
        total: Count
        if rows == 1 or length == 0:
            total = rows * length
        elif self._has_beams():
            total = self._in_beams(new)
        elif len(self._stops) >= length:
            total = _up_to_first(torch.stack(self._stops[:length], dim=1)).sum()
        else:
            return 0, 0
        return total, total - rows * min(self._first, length)

    def _has_beams(self) -> bool:
        return (self._config.num_beams or 1) > 1

    def _in_beams(self, new: torch.Tensor) -> torch.Tensor:
        """Beams change places at each step, so only the result shows where each one ended."""
        ends = self._config.eos_token_id
        is_end = torch.zeros_like(new, dtype=torch.bool)
        for end in () if ends is None else torch.as_tensor(ends).flatten().tolist():
            is_end |= new == end
        kept = _up_to_first(is_end)
        if self._config.pad_token_id is not None:
            is_text = (new != self._config.pad_token_id) | is_end
            kept &= is_text.flip(1).cumsum(1).flip(1) > 0
        return kept.sum()


def _up_to_first(flags: torch.Tensor) -> torch.Tensor:
    """True in each row up to and including its first flag."""
    return flags.cumsum(1) == flags
