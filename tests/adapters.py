"""LoRA by PEFT's own model and torch's own optimizer, and the checks of any learner against it."""

import numpy as np
import oracle
import peft
import torch

from freshper.learner.learner import Objective
from freshper.objectives import Reinforce

LORA = {"lora_rank": 4, "lora_alpha": 12}
DECODER = r"(?!.*visual).*_proj"


def peft_model(folder, weights):
    """The model with an adapter of the sizes in LORA, which has these weights and no others."""
    config = peft.LoraConfig(r=4, lora_alpha=12, target_modules=DECODER)
    model = peft.get_peft_model(oracle.load(folder), config).base_model.model
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert trained.keys() == weights.keys()
    for name, parameter in trained.items():
        parameter.data.copy_(weights[name])
    return model, trained


def logprobs(model, batch):
    return torch.cat([oracle.logprobs(model, episode, 0.99) for episode in batch])


class Recording(Reinforce):
    needs_proximal = True
    zero_without_advantage = False

    def per_token(self, tokens):
        self.seen += zip(tokens.episodes, tokens.proximal_logprobs.split(self.sizes(tokens)), strict=True)
        return super().per_token(tokens)

    def sizes(self, tokens):
        return [len(episode.logprobs) for episode in tokens.episodes]


def assert_trains_as_peft_does(source, learner, batch):
    """Three clipped steps, with the proximal policy kept after one and the reference scored after each."""
    model, trained = peft_model(source.folder, dict(learner.weights()))
    optimizer = torch.optim.AdamW(trained.values(), lr=3e-4, weight_decay=0)
    advantages = torch.tensor(np.concatenate([episode.advantages for episode in batch]))
    start, proximal = logprobs(oracle.load(source.folder), batch).detach(), None
    loss = Recording()
    for step in range(3):
        if step == 1:
            learner.keep_proximal(source)
            proximal = {id(one): oracle.logprobs(model, one, 0.99).detach() for one in batch}
        loss.seen = []
        update = learner.step(batch, Objective(loss), 3e-4)
        expected = logprobs(model, batch)
        (-expected * advantages).mean().backward()
        norm = torch.nn.utils.clip_grad_norm_(trained.values(), learner.spec.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()

        ours = np.concatenate([output.logprobs for output in update.outputs])
        np.testing.assert_allclose(ours, expected.detach(), atol=1e-5, rtol=1e-6)
        np.testing.assert_allclose(update.grad_norm, norm, rtol=1e-5)
        torch.testing.assert_close(dict(learner.weights()), trained, atol=1e-5, rtol=0)
        np.testing.assert_allclose(
            np.concatenate(learner.score_reference(batch)), start, atol=1e-5, rtol=1e-6
        )
    assert loss.seen and (expected - start).abs().max() > 0.01
    for episode, seen in loss.seen:
        np.testing.assert_allclose(seen, proximal[id(episode)], atol=1e-5, rtol=1e-6)


def shaken(weights, size):
    """Noise in place of an adapter's zeros."""
    generator = torch.Generator().manual_seed(0)
    return {
        name: size * torch.randn(weight.shape, generator=generator) if "lora_B" in name else weight.cpu()
        for name, weight in weights
    }
