import io

import pytest
from PIL import Image

from freshper.cli.data import describe
from freshper.errors import UserError


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


@pytest.fixture
def with_image(maths, jsonl, tmp_path):
    def build(content, cell="a.png", pictures=True):
        (tmp_path / "a.png").write_bytes(content)
        return maths(jsonl([{"question": "x?", "answer": 1, "image": cell}]), pictures=pictures)

    return build


@pytest.mark.parametrize(
    ("mode", "colour", "shown"),
    [("RGBA", (0, 0, 0, 0), 255), ("RGBA", (0, 0, 0, 255), 0), ("LA", (0, 0), 255), ("I;16", 257 * 90, 90)],
)
def test_pictures_are_shown_as_rgb_over_white(with_image, mode, colour, shown):
    (image,) = with_image(encoded(Image.new(mode, (4, 4), colour))).reset().images
    assert image.getcolors() == [(16, (shown,) * 3)]


def test_a_photograph_is_turned_upright(with_image):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert with_image(encoded(Image.new("RGB", (40, 20)), "JPEG", exif=exif)).reset().images[0].size == (
        20,
        40,
    )


def test_an_image_folder_is_split_by_picture_as_well_as_question(maths, tmp_path):
    (tmp_path / "set" / "figures").mkdir(parents=True)
    for n in range(10):
        Image.new("L", (4, 4), n).save(tmp_path / "set" / "figures" / f"{n}.png")
    lines = [f"figures\\{n}.png,How light?,{n}" for n in range(10)]
    (tmp_path / "set" / "metadata.csv").write_text("\n".join(["file_name,question,answer", *lines]))
    env = maths(tmp_path / "set", pictures=True)
    assert next(describe(env))["image"] == "figures/0.png"
    assert len(env.problems("test")) == 2
    for seed in range(8):
        level = env.reset(seed).images[0].getpixel((0, 0))[0]
        assert env.step(f"<answer>{level}</answer>").success


@pytest.mark.parametrize(
    ("content", "cell", "message"),
    [
        (b"", "b.png", "cannot open the image 'b.png'"),
        (b"", None, "'image' is empty"),
        (b"", ["a.png", "a.png"], "holds 2 images"),
        (b"<html>", "a.png", "damaged or is no image"),
        (encoded(Image.linear_gradient("L"))[:-40], "a.png", "damaged"),
        (encoded(Image.linear_gradient("L"), "JPEG")[:-400], "a.png", "damaged"),
        (encoded(Image.new("1", (5000, 4000))), "a.png", "over the limit.*Scale it down"),
    ],
    ids=["missing", "blank", "several", "text", "cut png", "cut jpeg", "large"],
)
def test_a_bad_image_is_refused_before_training(with_image, content, cell, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        with_image(content, cell).prepare()


def test_rows_of_text_stand_among_rows_with_pictures(maths, jsonl, tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "a.png")
    cells = [{"images": ["a.png"]}, {"images": []}, {"images": None}, {}]
    rows = [{"question": f"Q{n}", "answer": n} | cell for n, cell in enumerate(cells)]
    assert [row.get("image") for row in describe(maths(jsonl(rows), pictures=True))] == ["a.png", *[None] * 3]
    for question in ("<image>Find x.", "As shown in the diagram, find x."):
        lacking = jsonl([*rows, {"question": question, "answer": 1, "images": []}], f"{len(question)}.jsonl")
        with pytest.raises(UserError, match="line 5: the question speaks of a picture"):
            maths(lacking, pictures=True).prepare()


@pytest.mark.parametrize(
    ("question", "template"),
    [
        ("<image>Find the angle.", None),
        ([{"role": "user", "content": "<image>\nFind the angle."}], None),
        ("Find the angle.", "<image>{question}"),
    ],
)
def test_a_question_loses_the_mark_of_its_picture(maths, jsonl, tmp_path, question, template):
    Image.new("L", (4, 4)).save(tmp_path / "a.png")
    path = jsonl([{"question": question, "answer": 1, "image": "a.png"}])
    env = maths(path, pictures=True, prompt_template=template)
    first = env.reset()
    assert (first.text, len(first.images)) == (env.instructions + "Find the angle.", 1)


def test_a_picture_that_was_saved_twice_is_one_problem(maths, jsonl, tmp_path):
    for level in range(10):
        Image.new("L", (4, 4), level).save(tmp_path / f"{level}.png")
        Image.new("RGB", (4, 4), (level,) * 3).save(tmp_path / f"{level}.bmp")
    rows = [
        {"question": "How light?", "answer": n, "image": f"{n}.{kind}"}
        for n in range(10)
        for kind in ("png", "bmp")
    ]
    env = maths(jsonl(rows), pictures=True)
    train, test = ([one.answers for one in env.problems(split)] for split in ("train", "test"))
    assert (len(train), len(test)) == (14, 2) and set(train).isdisjoint(test)
