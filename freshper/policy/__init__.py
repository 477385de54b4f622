"""A Hugging Face chat model, with the one forward pass that sampling and training share.

Tokens become log-probs in four steps, which `network.Policy.forward` joins:

1. `tree` merges a batch of token sequences into a prefix tree, so that a shared prompt is computed once.
2. `vision` replaces the embeddings of any image placeholders with the vision tower's output.
3. The model's own decoder runs on the tree's nodes, as one long row. Only its `attention` is replaced.
4. `head` turns the hidden states before sampled tokens into log-probs, a chunk of logits at a time.

`source` reads a model's folder, `lora` adds an adapter, and `kernels` chooses the hardware's fast paths.
"""
