"""A Hugging Face chat model as samplers and learners both see it."""
