import re

import torch
from support import ROOT


def test_the_manuals_torch_loop_is_short_and_learns():
    loop = re.search(r"```python\n(.*?)```", (ROOT / "docs/replay-buffer.md").read_text(), re.DOTALL)[1]
    assert len(loop.splitlines()) < 30
    names = {}
    with torch.random.fork_rng(devices=[]):
        exec(loop, names)
    cues = torch.arange(8)
    assert names["policy"](cues).softmax(1)[cues, cues % 4].min() > 0.9  # 0.25 at the start
