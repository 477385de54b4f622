"""The one forward pass behind sampling, scoring and training."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from freshper.policy import direct
from freshper.policy.attention import TreeAttention, pick, take_over
from freshper.policy.few_rows import linear
from freshper.policy.head import Scorer
from freshper.policy.only_at import OnlyAt
from freshper.policy.source import ModelSource
from freshper.policy.tree import Ints, TokenRun, Tree
from freshper.policy.vision import to_png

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


class Policy(nn.Module):
    def __init__(self, source: ModelSource, dtype: torch.dtype = torch.float32, critic: bool = False) -> None:
        super().__init__()
        self.vision = source.vision
        self.network = source.load_network(dtype)
        self.packs = take_over(self.network.get_decoder())
        """If not, a tree may have only one row."""
        self._last_mlp = OnlyAt(self.network.get_decoder().layers[-1].mlp) if self.packs else None
        decoder = self.network.get_decoder()
        self.direct = direct.DirectDecoder(decoder) if direct.fits(decoder) else None
        """Set it to None where the decoder's modules must be called, as for ZeRO or checkpointing."""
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
        attention = {"attend": TreeAttention(inputs.tree, self.device)} if self.packs else {}
        hidden = self.hidden(inputs.tree.nodes, inputs.places, force_vision_forward, **attention)
        logprobs, entropy = self.scorer(hidden, torch.from_numpy(inputs.tokens).to(self.device), temperature)
        values = None if self.value_head is None else self.value_head(hidden)[:, 0].float()
        return Prediction(logprobs, entropy, values)

    def hidden(
        self,
        inputs: TokenRun,
        places: Ints | None = None,
        force_vision_forward: bool = False,
        **attention: Any,
    ) -> Tensor:
        """The decoder's output at `places`, or everywhere.

        `force_vision_forward` runs the vision tower even without pictures, to stay in step with other ranks.
        """
        device = self.device
        embeddings = self.network.get_input_embeddings()(torch.from_numpy(inputs.tokens).to(device))
        if self.vision and inputs.images:
            seen = self.vision.embed(self.network, inputs.images).to(embeddings.dtype)
            embeddings = embeddings.masked_scatter(
                torch.from_numpy(inputs.is_image).to(device)[:, None], seen
            )
        elif self.vision and force_vision_forward:
            embeddings = embeddings + 0 * self.vision.embed(self.network, [_BLANK]).sum()
        distinct = None if places is None else torch.from_numpy(np.unique(places)).to(device)
        positions = torch.from_numpy(inputs.positions).to(device)[:, None].squeeze(0)
        plain = (
            embeddings.is_cpu and embeddings.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        )
        if self.direct and plain:
            hidden = self.direct(embeddings, positions, attention["attend"], distinct)
        else:
            if self._last_mlp:
                self._last_mlp.places = distinct
            hidden = self.network.get_decoder()(
                inputs_embeds=embeddings[None],
                position_ids=positions,
                use_cache="past_key_values" in attention,
                **attention,
            ).last_hidden_state.squeeze(0)
        return hidden if places is None else pick(hidden, torch.from_numpy(places).to(device))

    def logprobs(self, hidden: Tensor, temperature: float) -> Tensor:
        """(places, vocabulary)"""
        logits = linear(hidden, self.scorer.weight, self.scorer.bias)
        return torch.log_softmax(logits.float() / temperature, dim=-1)


def default_device() -> torch.device:
    return (
        torch.device("cuda", torch.cuda.current_device())
        if torch.cuda.is_available()
        else torch.device("cpu")
    )
