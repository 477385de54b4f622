"""The one forward pass behind sampling, scoring and training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from freshper.policy.source import ModelSource
from freshper.policy.vision import to_png

_BLANK = to_png(Image.new("RGB", (56, 56)))


@dataclass(frozen=True)
class Inputs:
    tokens: Tensor  # (rows, length)
    positions: Tensor  # (axes, rows, length)
    is_image: Tensor | None = None  # (rows, length); a placeholder that the policy wrote is no image
    images: Sequence[bytes] = ()


class Prediction(NamedTuple):
    logprobs: Tensor  # (places, vocabulary)
    values: Tensor | None  # (places,)


class Policy(nn.Module):
    def __init__(self, source: ModelSource, dtype: torch.dtype = torch.float32, critic: bool = False) -> None:
        super().__init__()
        self.vision = source.vision
        self.network = source.load_network(dtype)
        self.value_head = None
        if critic:
            self.value_head = nn.Linear(self.network.get_output_embeddings().in_features, 1, dtype=dtype)
            for parameter in self.value_head.parameters():
                nn.init.zeros_(parameter)
        for module in self.network.modules():
            # Dropout would set the trainer's log-probs apart from the sampler's.
            if isinstance(module, nn.Dropout):
                module.p = 0.0
            if isinstance(getattr(module, "attention_dropout", None), float):
                module.attention_dropout = 0.0

    def stored_parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        """Every parameter, under its name in a checkpoint."""
        yield from self.network.named_parameters()
        if self.value_head is not None:
            yield from self.value_head.named_parameters("value_head")

    def layout(
        self, tokens: NDArray[Any], is_prompt: NDArray[np.bool_] | bool, images: Sequence[bytes]
    ) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        """Which tokens stand for pictures, and every token's position as (axes, tokens)."""
        if self.vision is None:
            return np.zeros(len(tokens), bool), np.arange(len(tokens))[None]
        is_image = (tokens == self.vision.placeholder) & is_prompt
        return is_image, self.vision.positions(is_image, images)

    def forward(
        self, inputs: Inputs, wanted: Any, temperature: float, *, always_look: bool = False, **cache: Any
    ) -> Prediction:
        """Log-probs of the token that follows each `wanted` place, and the critic's value there.

        `always_look` runs the vision tower even without pictures, to stay in step with other ranks.
        """
        embeddings = self.network.get_input_embeddings()(inputs.tokens)
        if self.vision and inputs.images:
            assert inputs.is_image is not None
            seen = self.vision.embed(self.network, inputs.images).to(embeddings.dtype)
            embeddings = embeddings.masked_scatter(inputs.is_image[..., None], seen)
        elif self.vision and always_look:
            embeddings = embeddings + 0 * self.vision.embed(self.network, [_BLANK]).sum()
        hidden = self.network.get_decoder()(
            inputs_embeds=embeddings,
            position_ids=inputs.positions.squeeze(0),
            use_cache=bool(cache),
            **cache,
        ).last_hidden_state[wanted]
        logits = self.network.get_output_embeddings()(hidden).float()
        values = None if self.value_head is None else self.value_head(hidden)[:, 0].float()
        return Prediction(torch.log_softmax(logits / temperature, dim=-1), values)


def default_device() -> torch.device:
    return (
        torch.device("cuda", torch.cuda.current_device())
        if torch.cuda.is_available()
        else torch.device("cpu")
    )
