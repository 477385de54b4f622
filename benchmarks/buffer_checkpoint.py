"""Memory and saving time of a full buffer: 50,000 episodes of 2,000 tokens, 1,280 of them sampled.

usage: python benchmarks/buffer_checkpoint.py [FOLDER]    (on the disk to be measured)
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from freshper.engines.meter import peak_bytes
from freshper.io import checksum, new_folder
from freshper.replay import FifoBuffer
from freshper.training.episode_files import load_episodes, save_episodes
from freshper.trajectory import Stop, Trajectory, Usage

EPISODES, TOKENS, TURNS, REPLY = 50_000, 2000, 10, 128


def episode(rng: np.random.Generator) -> Trajectory:
    per_token = ("logprobs", "reference_logprobs", "returns", "advantages")
    return Trajectory(
        tokens=rng.integers(150_000, size=TOKENS, dtype=np.int32),
        is_action=np.arange(TOKENS) % (TOKENS // TURNS) >= TOKENS // TURNS - REPLY,
        rewards=rng.random(TURNS, np.float32),
        score=rng.random(),
        success=False,
        stop=Stop.TURN_LIMIT,
        measures={"valid": 1.0},
        usage=Usage(rng.random(TURNS * REPLY, np.float32)),
        **{name: rng.random(TURNS * REPLY, np.float32) for name in per_token},
    )


def main() -> None:
    rng, before = np.random.default_rng(0), peak_bytes()
    buffer = FifoBuffer(EPISODES)
    buffer.add([episode(rng) for _ in range(EPISODES)])
    raw = EPISODES * episode(rng).nbytes
    print(f"raw arrays {raw / 1e9:.2f} GB; held in {(peak_bytes() - before) / raw:.2f} times that")
    with TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
        folder, start = Path(scratch) / "checkpoint", time.perf_counter()
        with new_folder(folder) as draft:
            save_episodes(list(buffer), draft)
            for path in draft.iterdir():
                checksum(path)
        print(f"saved, checksummed and flushed in {time.perf_counter() - start:.1f} s")
        print(f"peak memory with the save {(peak_bytes() - before) / raw:.2f} times raw")
        start = time.perf_counter()
        buffer.add(load_episodes(folder))
        print(f"loaded in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
