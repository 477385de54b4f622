"""The one forward pass behind sampling, scoring and training."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from freshper.policy.attention import Attention, Ints, KeyLayout, attention_for, pick, take_over
from freshper.policy.head import Scorer
from freshper.policy.kernels import PLAIN, Kernels, compile_for_all_sizes
from freshper.policy.source import ModelSource
from freshper.policy.tree import TokenRun, Tree
from freshper.policy.vision import to_png
from freshper.transfers import to_device

_BLANK = to_png(Image.new("RGB", (56, 56)))


class ForwardInputs(NamedTuple):
    """How likely is each of `tokens` to follow its node in `places`?"""

    tree: Tree
    places: Ints
    tokens: Ints


class Prediction(NamedTuple):
    """One value for each place."""

    logprobs: Tensor
    entropy: Tensor
    values: Tensor | None

    def detach(self) -> "Prediction":
        values = None if self.values is None else self.values.detach()
        return Prediction(self.logprobs.detach(), self.entropy.detach(), values)


class Policy(nn.Module):
    def __init__(
        self,
        source: ModelSource,
        dtype: torch.dtype = torch.float32,
        critic: bool = False,
        kernels: Kernels = PLAIN,
    ) -> None:
        super().__init__()
        self.vision, self.kernels = source.vision, kernels
        self.network = source.load_network(dtype)
        if self.vision:
            self.vision.take_over(self.network)
        self.packs = take_over(self.network.get_decoder())
        """If not, a tree may have only one row."""
        if kernels.compiled_layers:
            for layer in self.network.get_decoder().layers:
                compile_for_all_sizes(layer)
        self.scorer = Scorer(self.network.get_output_embeddings())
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

    @property
    def device(self) -> torch.device:
        return self.scorer.weight.device

    def stored_parameters(self) -> Iterator[tuple[str, nn.Parameter]]:
        """Every parameter, under its name in a checkpoint."""
        yield from self.network.named_parameters()
        if self.value_head is not None:
            yield from self.value_head.named_parameters("value_head")

    def forward(
        self, inputs: ForwardInputs, temperature: float, force_vision_forward: bool = False
    ) -> Prediction:
        attention = {"attend": self.attention(inputs.tree.layout())} if self.packs else {}
        hidden = self.hidden(inputs.tree.nodes, inputs.places, force_vision_forward, **attention)
        tokens = to_device(inputs.tokens, self.device)
        logprobs, entropy = self.scorer(hidden, tokens, temperature, self.kernels.compiled_head)
        values = None if self.value_head is None else self.value_head(hidden)[:, 0].float()
        return Prediction(logprobs, entropy, values)

    def attention(self, layout: KeyLayout) -> Attention:
        return attention_for(layout, self.device, self.kernels.flash_attention)

    def hidden(
        self, inputs: TokenRun, places: Ints, force_vision_forward: bool = False, **attention: Any
    ) -> Tensor:
        """The decoder's output at `places`.

        `force_vision_forward` runs the vision tower even without pictures, to stay in step with other ranks.
        """
        device = self.device
        embeddings = self.embed(to_device(inputs.tokens, device))
        if self.vision and inputs.images:
            seen = self.vision.embed(self.network, inputs.images).to(embeddings.dtype)
            embeddings = embeddings.index_copy(
                1, to_device(np.flatnonzero(inputs.is_image), device), seen[None]
            )
        elif self.vision and force_vision_forward:
            embeddings = embeddings + 0 * self.vision.embed(self.network, [_BLANK]).sum()
        positions = to_device(inputs.positions, device)[:, None].squeeze(0)
        return pick(self.decode(embeddings, positions, **attention), to_device(places, device))

    def embed(self, tokens: Tensor) -> Tensor:
        """(1, tokens, width). Were it a view, the first layer would be compiled apart from the others."""
        return self.network.get_input_embeddings()(tokens[None])

    def decode(self, embeddings: Tensor, positions: Tensor, **attention: Any) -> Tensor:
        """(tokens, width). `attention` is our `attend`, or transformers' `past_key_values`."""
        return self.network.get_decoder()(
            inputs_embeds=embeddings,
            position_ids=positions,
            use_cache="past_key_values" in attention,
            **attention,
        ).last_hidden_state.squeeze(0)

    def logits(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden, self.scorer.weight, self.scorer.bias)


def default_device() -> torch.device:
    return (
        torch.device("cuda", torch.cuda.current_device())
        if torch.cuda.is_available()
        else torch.device("cpu")
    )
