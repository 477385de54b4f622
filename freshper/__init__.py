"""A benchmark of experience replay in RL for language and vision-language models."""
