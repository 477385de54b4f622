"""A model, a tokenizer and tasks at the paper's sizes, made on the spot so that nothing is downloaded."""

import json
import random
from dataclasses import replace
from pathlib import Path

from freshper.engines.shapes import MODELS
from freshper.envs import Step, make
from freshper.envs.grid import MOVES
from freshper.envs.sokoban import Sokoban
from freshper.mini.model import build_tokenizer
from freshper.preflight.random_models import skeleton, write_model
from workloads import varied_reward

_WORDS = "she buys sells each more than twice as many apples days hours how much does it cost in total"
_CHAT_TEMPLATE = (
    "{% for message in messages %}<|user|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|user|>assistant\n{% endif %}"
)


def write_questions(path: Path) -> Path:
    """Write questions as long as GSM8K's. Only their length matters, as the reward is a hash of the reply."""
    rng, words = random.Random(0), _WORDS.split()
    rows = [
        {"question": " ".join(rng.choices(words, k=rng.randint(30, 90))), "answer": "1"} for _ in range(2000)
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def write_random_model(name: str, folder: Path, small: bool, layers: int | None = None) -> Path:
    """Write one of the paper's text models with random weights. If `small`, it has a size for a CPU."""
    model = MODELS[name].shrunk() if small else MODELS[name]
    if layers and not small:
        model = replace(model, text=model.text | {"num_hidden_layers": layers})
    folder.mkdir()
    write_model(skeleton(model), folder)
    _write_tokenizer(folder, model.text["vocab_size"])
    return folder


def _write_tokenizer(folder: Path, vocabulary: int) -> None:
    """Each word is a token, and a board takes about as many tokens as with a pretrained tokenizer."""
    rooms = make("sokoban_simple", scale="paper")
    texts = [rooms.instructions, make("gsm8k").instructions, _WORDS, "user assistant Turns left Reward"]
    tokenizer = build_tokenizer("", []).train_new_from_iterator([*texts, "## ### __ ___"], vocab_size=1000)
    tokenizer.chat_template = _CHAT_TEMPLATE
    tokenizer.save_pretrained(folder)
    # Every token that the head can draw must have a text, or a trainer would be spared decoding it.
    saved = json.loads((folder / "tokenizer.json").read_text())
    known = saved["model"]["vocab"]
    known |= {f"Ġw{number}": number for number in range(len(known), vocabulary)}
    (folder / "tokenizer.json").write_text(json.dumps(saved))


class SokobanByChance(Sokoban):
    """A hash of the reply picks the move, so random weights play real episodes with unequal rewards."""

    def act(self, reply: str) -> Step:
        chance = varied_reward(reply)
        step = super().act(f"<answer>{list(MOVES)[int(4 * chance)]}</answer>")
        return replace(step, reward=step.reward + chance / 100)
