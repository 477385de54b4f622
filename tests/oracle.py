"""Log-probs and gradients from transformers' own forward pass, one unpadded episode at a time."""

import numpy as np
import torch
import transformers

from freshper.policy.vision import from_png


def load(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    sees = hasattr(config, "vision_config")
    auto = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    return auto.from_pretrained(folder, dtype=torch.float32)


def distributions(model, episode, temperature):
    """(sampled tokens, vocabulary)"""
    tokens = torch.tensor(episode.tokens, dtype=torch.long)[None]
    inputs = {}
    if episode.images:
        processor = transformers.Qwen2VLImageProcessorPil.from_pretrained(model.name_or_path)
        inputs = dict(processor(images=[from_png(png) for png in episode.images], return_tensors="pt"))
        # A placeholder that the policy wrote keeps its own embedding, and is no part of a picture.
        inputs["inputs_embeds"] = model.get_input_embeddings()(tokens)
        tokens = tokens.masked_fill(torch.tensor(episode.is_action), 0)
        inputs["mm_token_type_ids"] = (tokens == model.config.image_token_id).int()
    logits = model(input_ids=tokens, use_cache=False, **inputs).logits[0]
    return torch.log_softmax(logits[np.flatnonzero(episode.is_action) - 1] / temperature, -1)


def logprobs(model, episode, temperature):
    chosen = torch.tensor(episode.tokens[episode.is_action], dtype=torch.long)
    return distributions(model, episode, temperature)[torch.arange(len(chosen)), chosen]
