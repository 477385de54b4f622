"""What a row asks: text, or a list of chat messages, put through the setting's template."""

import re
from dataclasses import replace

from freshper.envs.data import templates
from freshper.envs.data.answers import ANSWERS
from freshper.envs.data.layout import Layout
from freshper.envs.data.problem import Problem
from freshper.envs.data.row import Row, is_blank, plain, written_value

MAX_QUESTION_LENGTH = 50_000
_WRITTEN_MESSAGES = re.compile(r"""\s*(\[\s*)?\{\s*(["'])(role|content)\2\s*:""")
_ROLES = {"developer": "system", "human": "user", "gpt": "assistant"}


def prompt_in(row: Row, layout: Layout) -> Problem:
    """The row's problem, as yet without answers or image."""
    names = templates.fields(layout.template or "{question}")
    asking = {plain(name) for name in ("question", *layout.question[:1])}
    if found := row.find(layout.question):
        asking.add(plain(found[0]))
    # `{question}` is the question under any name, unless another column is called that.
    if layout.template and found and row.find(("question",)) and not layout.columns.question:
        asking = {plain(found[0])}
    asks = not asking.isdisjoint(map(plain, names))
    problem = _asked(row, layout) if asks else Problem("", ())
    if layout.template:
        values = {
            name: problem.question if plain(name) in asking else _field(row, name, layout) for name in names
        }
        filled = templates.fill(layout.template, values.__getitem__)
        problem = replace(problem, question=filled, bare="\n".join(sorted(values.values())))
    texts = (problem.question, problem.system, *(text for exchange in problem.history for text in exchange))
    if sum(map(len, texts)) > MAX_QUESTION_LENGTH:
        raise row.fault(f"the question is over the limit of {MAX_QUESTION_LENGTH:,} characters. Shorten it.")
    return problem


def _field(row: Row, name: str, layout: Layout) -> str:
    if (found := row.find((name,))) is None:
        raise row.fault(
            f"prompt_template asks for '{name}', which is not among {row.headings}. "
            f"Name a column, or write {{{{{name}}}}} for the text itself."
        )
    answers = (layout.columns.answer,) if layout.columns.answer else ANSWERS
    if (answer := row.find(answers)) and plain(answer[0]) == plain(name):
        raise row.fault(
            f"prompt_template would show the answer, '{name}'. Write {{{{{name}}}}} for the text itself, or "
            "name the real answer with 'columns: {answer: NAME}'."
        )
    value = found[1]
    return "" if is_blank(value) else row.text(name, str(value) if isinstance(value, list | dict) else value)


def _asked(row: Row, layout: Layout) -> Problem:
    name, cell = row.require(layout.question, key="question")
    problem = _read(row, name, cell, layout.pictures)
    for other, value in row.find_all(layout.question)[1:]:
        text = str(value).strip()
        differs = problem.question not in text and text not in problem.question
        if not is_blank(value) and (_is_chat(value) or differs):
            row.doubt(
                f"'{name}' is taken as the question, though '{other}' differs. "
                "Choose with 'columns: {question: NAME}'."
            )
    return problem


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
    """Without the marks that stand for the image: TRL's is a part of its own, and verl's is `<image>`."""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        if others := {str(part.get("type")) for part in content} - {"text", *["image"] * pictures}:
            raise row.fault(
                f"'{name}' has a part of type {min(others):.40}. Give text, or images with pictures: true."
            )
        content = "\n".join(row.text(name, part["text"]) for part in content if part.get("text"))
    if content is None:
        raise row.fault(f"a message of '{name}' has no content. Fill it in, or delete the row.")
    text = row.text(name, content)
    return text.replace("<image>", "").strip() if pictures else text
