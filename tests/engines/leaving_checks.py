"""Run under torchrun: a thread of gloo that outlives the ranks may abort the exiting interpreter."""

from pathlib import Path

from freshper.ranks import Ranks


def gloo_threads():
    names = [file.read_text() for file in Path("/proc/self/task").glob("*/comm")]
    return [name for name in names if "gloo" in name]


ranks = Ranks.join()
for group in (ranks.node, ranks.background, ranks):
    assert group.gather([group.rank]) == [0, 1]
assert gloo_threads()
ranks.leave()
assert not gloo_threads()
print("passed")
