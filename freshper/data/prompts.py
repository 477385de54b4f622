"""What a row asks: text, or a list of chat messages, put through the setting's template."""

import re
from dataclasses import replace

from freshper.data import templates
from freshper.data.answers import ANSWERS, check_undamaged
from freshper.data.layout import Layout
from freshper.data.options import Options, with_options
from freshper.data.problem import Problem, normalised
from freshper.data.row import Row, UnusableRow, is_blank, plain, written_value

MAX_QUESTION_LENGTH = 50_000
_WRITTEN_MESSAGES = re.compile(r"""\s*(\[\s*)?\{\s*(["'])(role|content)\2\s*:""")
_ROLES = {"developer": "system", "human": "user", "gpt": "assistant"}
_IMAGE_MARK = re.compile(r"<image ?1?>")
_POINTS_TO_A_PICTURE = re.compile(r"\b(as shown|the (diagram|figure|picture|image))\b|如图", re.I)


def prompt_in(row: Row, layout: Layout, options: Options | str = (), has_picture: bool = False) -> Problem:
    """The row's problem, as yet without answers or image."""
    problem = _templated(row, layout, options) if layout.template else _asked(row, layout, options)
    texts = (problem.question, problem.system, *(text for exchange in problem.history for text in exchange))
    if sum(map(len, texts)) > MAX_QUESTION_LENGTH:
        raise row.fault(f"the question is over the limit of {MAX_QUESTION_LENGTH:,} characters. Shorten it.")
    if not layout.pictures:
        return problem
    if not has_picture and (_IMAGE_MARK.search("".join(texts)) or _POINTS_TO_A_PICTURE.search(problem.asked)):
        raise row.fault(
            f"the question speaks of a picture, but '{layout.image[0]}' is empty or missing. "
            "Fill it in, or name the pictures' column with 'columns: {image: NAME}'."
        )
    # The chat puts in the model's own mark.
    return replace(
        problem,
        question=_unmarked(problem.question),
        bare=None if problem.bare is None else _unmarked(problem.bare),
        system=_unmarked(problem.system),
        history=tuple((_unmarked(asked), _unmarked(replied)) for asked, replied in problem.history),
    )


def _unmarked(text: str) -> str:
    return _IMAGE_MARK.sub("", text).strip() if _IMAGE_MARK.search(text) else text


def _templated(row: Row, layout: Layout, options: Options | str) -> Problem:
    asking = {plain(name) for name in ("question", *layout.question[:1])}
    if found := row.find(layout.question):
        asking.add(plain(found[0]))
        # `{question}` is the question under any name, unless another column is called that.
        if row.find(("question",)) and not layout.columns.question:
            asking = {plain(found[0])}
    values = {name: _field(row, name, layout) for name in layout.fields if plain(name) not in asking}
    asks = len(values) < len(layout.fields)
    problem = _asked(row, layout, options) if asks else Problem("", ())
    filled = templates.fill(layout.template or "", lambda name: values.get(name, problem.question))
    if options and not asks:
        filled = with_options(filled, options, layout)
    bare = sorted(values.get(name, problem.asked) for name in layout.fields)
    return replace(problem, question=filled, bare="\n".join(bare))


def _field(row: Row, name: str, layout: Layout) -> str:
    if (found := row.find((name,))) is None:
        raise row.fault(
            f"prompt_template asks for '{name}', which is not among {row.headings}. "
            f"Name a column, or write {{{{{name}}}}} for the text itself."
        )
    answers = (layout.columns.answer,) if layout.columns.answer else ANSWERS
    if (answer := row.find(answers)) and plain(answer[0]) == plain(name):
        raise row.refusal(
            f"prompt_template would show the answer, '{name}'. Write {{{{{name}}}}} for the text itself, or "
            "name the real answer with 'columns: {answer: NAME}'."
        )
    value = found[1]
    return "" if is_blank(value) else row.text(name, str(value) if isinstance(value, list | dict) else value)


def _asked(row: Row, layout: Layout, options: Options | str) -> Problem:
    name, cell = row.require(layout.question, key="question")
    problem = _read(row, name, cell, layout.pictures)
    check_undamaged(row, name, problem.question)
    for other, value in row.find_all(layout.question)[1:]:
        if plain(other) not in layout.placed and not is_blank(value) and _differs(row, problem, other, value):
            raise row.refusal(
                f"'{name}' and '{other}' differ, and either could be the question. Choose with "
                "'columns: {question: NAME}', or show both with prompt_template."
            )
    if not options:
        return problem
    # In another order, the options still make the same problem.
    bare = "\n".join([problem.question, *([options] if isinstance(options, str) else sorted(options))])
    question = with_options(problem.question, options, layout)
    return problem if question == problem.question else replace(problem, question=question, bare=bare)


def _differs(row: Row, problem: Problem, name: str, cell: object) -> bool:
    """A `prompt` or `query` may wrap the question in instructions. A longer `problem` holds more of it."""
    try:
        other = _read(row, name, cell, pictures=True)
    except UnusableRow:
        return True
    if (other.system or other.history) and (other.system, other.history) != (problem.system, problem.history):
        return True
    taken, text = normalised(problem.question), normalised(other.question)
    return text not in taken and (name == "problem" or taken not in text)


def _is_chat(cell: object) -> bool:
    return isinstance(cell, list | dict) or (isinstance(cell, str) and bool(_WRITTEN_MESSAGES.match(cell)))


def _read(row: Row, name: str, cell: object, pictures: bool) -> Problem:
    if not _is_chat(cell):
        return Problem(row.text(name, cell), ())
    listed = written_value(cell) if isinstance(cell, str) else cell
    messages = [listed] if isinstance(listed, dict) else listed
    if not (isinstance(messages, list) and all(isinstance(m, dict) and "role" in m for m in messages)):
        raise row.fault(
            f"""'{name}' should be text, or a whole list such as [{{"role": "user", "content": "..."}}]."""
        )
    roles = [_ROLES.get(role := str(message["role"]).strip().lower(), role) for message in messages]
    texts = [_content(row, name, message.get("content"), pictures) for message in messages]
    system = texts.pop(0) if roles[:1] == ["system"] else ""
    if roles[len(roles) - len(texts) :] != ["user", "assistant"] * (len(texts) // 2) + ["user"]:
        raise row.fault(
            f"'{name}' has the roles {', '.join(roles):.200}. After at most one system message, user and "
            "assistant must take turns, with the user first and last."
        )
    if not (texts[-1] or pictures):
        raise row.fault(f"the last message of '{name}' is empty. Fill it in, or delete the row.")
    history = tuple(zip(texts[:-1:2], texts[1::2], strict=True))
    return Problem(texts[-1], (), system=system, history=history, is_chat=True)


def _content(row: Row, name: str, content: object, pictures: bool) -> str:
    """Without the part that stands for the image in TRL's messages."""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        if others := {str(part.get("type")) for part in content} - {"text", *["image"] * pictures}:
            raise row.fault(
                f"'{name}' has a part of type {min(others):.40}. Give text, or images with pictures: true."
            )
        content = "\n".join(row.text(name, part["text"]) for part in content if part.get("text"))
    if content is None:
        raise row.fault(f"a message of '{name}' has no content. Fill it in, or delete the row.")
    return row.text(name, content)
