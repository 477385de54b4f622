"""A method: FreshPER that also likes to replay what the policy finds unlikely.

freshper train --env frozenlake --method surprise:Surprise --out runs/surprise boost=2
"""

from pydantic import NonNegativeFloat

from freshper.methods import FreshPER, PolicyOutput, Trajectory


class Surprise(FreshPER):
    """FreshPER whose priority grows with the episode's surprisal."""

    class Keys(FreshPER.Keys):
        boost: NonNegativeFloat = 1.0
        """How much each nat of mean surprisal adds to an episode's priority, as a share of it."""

    def priority(self, episode: Trajectory, output: PolicyOutput) -> float:
        return abs(episode.score) * (1 - self.keys.boost * float(output.logprobs.mean()))
