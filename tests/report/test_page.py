import base64
import io
import json
import shutil
from html.parser import HTMLParser

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from freshper.errors import UserError
from freshper.report import collect, draw
from freshper.runs import episode_log

pytestmark = pytest.mark.usefixtures("figures")

CURVE = [0.2, 0.6, 0.4]
MARKUP = '</pre><script>alert(1)</script><img src="x" onerror=alert(1)> {{ 7 * 7 }} &amp;'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def samples(study):
    return [json.loads(line) for line in study.text("samples.jsonl").splitlines()]


def write_log(folder, text, turns=1):
    """Log episodes 10 to 13, 20 to 23 and so on in four iterations. Odd ones fail, and 43 is cut off."""
    turn = {"observation": f"Seen {text}", "reply": f"Said {text}", "note": f"Because {text}"}
    turn |= {"reward": 0.25, "advantage": -0.5}
    episodes = [
        {"iteration": n // 10, "kind": "train", "episode": n, "success": n % 2 == 0, "score": 0.25}
        | {
            "stop": "reply_cut" if n == 43 else "finished",
            "reference": f"Right {text}",
            "turns": [turn] * turns,
        }
        for n in range(10, 50)
        if n % 10 < 4
    ]
    ages = [(10, 0), (10, 7), (21, 5), (21, 1), (21, 5), (40, 0)]
    uses = [{"iteration": 4, "episode": n, "is_replay": age > 0, "age": age} for n, age in ages]
    for name, rows, schema in (
        ("episodes", episodes, episode_log.EPISODES),
        ("uses", uses, episode_log.USES),
    ):
        (folder / "log" / name).mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(rows, schema), folder / "log" / name / "000001.parquet")


def test_long_logs_leave_the_page_small_and_every_filter_served(study):
    for tau in range(1, 13):
        write_log(study.add("freshper", CURVE, tau=tau), "x" * 5000, turns=30)
    study.report()
    page = study.text("report.html")
    assert len(page) < 2_500_000 and "6 of 30 turns shown" in page and "Turn 30: " in page
    assert page.count('data-cut="1"') == page.count('data-replays="3"') == 12


@pytest.mark.parametrize(
    ("finals", "answer"),
    [
        (
            {"on_policy": 0.5, "per": 0.8, "epochs": 0.5},
            "PER (0.800) beat On-policy (0.500). Of the rest, 1 tied with it and 0 did worse.",
        ),
        (
            {"on_policy": 0.5, "per": 0.2},
            "no arm beat On-policy (0.500). Of the rest, 0 tied with it and 1 did worse.",
        ),
        (
            {"per": 0.8, "epochs": 0.5, "on_policy": None},
            "the baseline is not among the ranked arms. PER wins.",
        ),
        ({"per": 0.8}, "There is no answer yet"),
    ],
)
def test_the_page_opens_with_the_answer(study, finals, answer):
    study.add_arms(
        {method: [mean - 0.01, mean, mean + 0.01] if mean else [0.1] for method, mean in finals.items()}
    )
    study.report()
    assert answer in study.text("report.html").partition("<nav>")[0]


def test_the_page_holds_everything_and_text_stays_text(study, episodes):
    episodes(study.add("freshper", CURVE, tau=100, label={"title": MARKUP}, model=MARKUP), [MARKUP] * 4, 2)
    collect(study.folder)
    shutil.rmtree(study.folder / "runs")
    draw(study.folder, study.figures)
    page = Page(study.text("report.html"))
    assert page.texts.count(MARKUP) >= 16  # turns of two episodes, before and after
    assert {"Before training", "After FreshPER (τ=100)", "Main results"} <= set(page.texts)
    assert "not tested" not in page.texts
    assert [tag for tag, _ in page.tags if tag in ("script", "link", "iframe")] == ["script"] * 2  # its own
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 1 + 8 and all(source.startswith("data:image/png;base64,") for source in sources)
    anchors = {f"#{attributes['id']}" for _, attributes in page.tags if "id" in attributes}
    assert {attributes["href"] for _, attributes in page.tags if "href" in attributes} <= anchors


def test_samples_are_few_small_and_chosen_without_regard_to_results(study, episodes):
    for method, tau, final in (
        ("per", None, 0.9),
        ("freshper", 10, 0.9),
        ("freshper", 100, 0),
        ("on_policy", None, 0),
    ):
        for seed in (0, 1):
            folder = study.add(method, [0.2, 0.2, final + seed / 10], tau=tau, seed=seed)
            episodes(folder, ["<" + "x" * 5000 + ">"] * 16, pictures=8, side=320)
    collect(study.folder)
    kept = samples(study)
    assert {(one["method"], one["tau"], one["seed"]) for one in kept} == {
        ("on_policy", None, 0),
        ("freshper", 100, 0),
    }
    assert len(kept) == 8 and all(one["is_cut"] for one in kept)
    assert (len(kept[0]["turns"]), len(kept[0]["images"])) == (12, 6)
    assert kept[0]["turns"][0]["text"] == f"<{'x' * 499} […] {'x' * 499}>"
    picture = Image.open(io.BytesIO(base64.b64decode(kept[0]["images"][1]))).convert("RGB")
    assert (picture.size, picture.getpixel((0, 0))) == ((160, 160), (40, 90, 160))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("final-0.png", "no picture", r"cannot read .*final-0\.png"),
        ("start.jsonl", '{"format": 1}\n', "start.jsonl, line 1: success: this key is required"),
        ("start.jsonl", '{"format": 2}\n', "Upgrade"),
    ],
)
def test_a_damaged_sample_is_named(study, episodes, name, text, message):
    episodes(folder := study.add("per", CURVE), ["a", "b"], pictures=1)
    (folder / "episodes" / name).write_text(text)
    with pytest.raises(UserError, match=message):
        collect(study.folder)


def test_another_axis_leaves_the_main_page_alone(study):
    study.add("per", CURVE)
    study.report("episodes")
    assert [path.name for path in study.folder.glob("*.html")] == ["report_against_episodes.html"]
