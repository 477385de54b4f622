import re

import torch
from support import ROOT


def test_the_manuals_torch_loop_is_short_and_learns():
    section = (ROOT / "docs/extending.md").read_text().partition("## The replay buffer")[2]
    loop = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    assert len(loop.splitlines()) < 30
    names = {}
    with torch.random.fork_rng(devices=[]):
        exec(loop, names)
    cues = torch.arange(8)
    assert names["policy"](cues).softmax(1)[cues, cues % 4].min() > 0.9  # 0.25 at the start
