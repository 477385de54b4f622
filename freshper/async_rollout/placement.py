"""Which processes are samplers. Under torchrun they are the last ranks; a lone learner starts its own."""

import os

from freshper.config.spec import RunSpec
from freshper.errors import UserError

RANKS_ARE_SAMPLERS = "FRESHPER_RANKS_ARE_SAMPLERS"


def split_ranks(spec: RunSpec) -> int | None:
    """This process's number among the samplers. For a learner it is None, and its world loses them."""
    world = int(os.environ.get("WORLD_SIZE", "1"))
    if not spec.samplers or world == 1:
        return None
    learners, rank = world - spec.samplers, int(os.environ["RANK"])
    if learners < 1:
        raise UserError(
            f"samplers: with {spec.samplers} samplers, none of the {world} ranks is left to train. "
            "Start more ranks, or lower samplers."
        )
    if learners > 1 and spec.learner != "deepspeed":
        raise UserError(
            f"learner: of the {world} ranks, {learners} would train, and that needs learner=deepspeed. "
            f"Set it, or start {spec.samplers + 1} ranks."
        )
    os.environ |= {"WORLD_SIZE": str(learners), RANKS_ARE_SAMPLERS: "1"}
    return rank - learners if rank >= learners else None
