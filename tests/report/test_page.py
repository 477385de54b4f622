import base64
import io
import json
import shutil
from html.parser import HTMLParser

import pytest
from PIL import Image

from freshper.errors import UserError
from freshper.report import collect, draw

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


def test_the_page_holds_everything_and_text_stays_text(study, episodes):
    episodes(study.add("freshper", CURVE, tau=100, label={"title": MARKUP}, model=MARKUP), [MARKUP] * 4, 2)
    collect(study.folder)
    shutil.rmtree(study.folder / "runs")
    draw(study.folder, study.figures)
    page = Page(study.text("report.html"))
    assert page.texts.count(MARKUP) >= 16  # turns of two episodes, before and after
    assert {"Before training", "After FreshPER (τ=100)", "Main results", "not tested"} <= set(page.texts)
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe"}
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
