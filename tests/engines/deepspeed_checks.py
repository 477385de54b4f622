"""Run alone or under torchrun: all checks that need DeepSpeed, since starting its ranks takes long."""

import gc
import sys
from pathlib import Path

from held_memory import check_zero_memory
from method_checks import check_methods, check_rivals_with_vllm
from zero_checks import check_zero_stages

from freshper.ranks import Ranks

text_model, vision_model, scratch = map(Path, sys.argv[1:])
ranks = Ranks.join()
# DeepSpeed collects garbage several times for each new engine, which would take most of the time.
gc.collect = lambda *_: 0
check_zero_stages(text_model, vision_model, scratch, ranks)
check_zero_memory(scratch, ranks)
if ranks.size > 1:
    check_methods(vision_model, scratch, ranks)
    check_rivals_with_vllm(vision_model, scratch, ranks)
ranks.leave()
sys.stdout.write("all passed\n")
