"""What a row asks, as text or as chat messages, and the check that the model will see all of it."""

import re
from dataclasses import replace
from itertools import chain

from freshper.data.answers import check_not_missing
from freshper.data.options import Options, with_options
from freshper.data.pictures import is_picture
from freshper.data.problem import Problem, normalised
from freshper.data.row import Cell, Row, UnusableRow, column_name, is_blank, parse_literal
from freshper.data.sources import ANSWER, Layout, fill_template

MAX_QUESTION_LENGTH = 50_000
_MESSAGES_AS_TEXT = re.compile(r"""\s*(\[\s*)?\{\s*(["'])(role|content)\2\s*:""")
_ROLES = {"developer": "system", "human": "user", "gpt": "assistant"}
_IMAGE_MARK = re.compile(r"<image ?1?>")
_MENTIONS_A_PICTURE = re.compile(r"\b(as shown|the (diagram|figure|picture|image))\b|如图", re.I)
_A_AND_B = re.compile(r"\ba\b.*\bb\b", re.I | re.S)
_PARTS_OF_A_QUESTION = {
    *("body", "context", "passage", "paragraph", "story", "article", "background", "scenario", "premise"),
    *("stem", "preamble", "table", "input", "instruction", "system", "system_prompt"),
}


def read_prompt(row: Row, layout: Layout, options: Options = (), has_picture: bool = False) -> Problem:
    """Return the row's problem, as yet without answers or image."""
    if layout.template:
        problem = _from_template(row, layout.template, layout, options)
    else:
        problem = _from_question(row, layout, options)
    all_text = "".join([problem.question, problem.system, *chain(*problem.history)])
    if len(all_text) > MAX_QUESTION_LENGTH:
        raise row.unusable(f"the prompt is over the limit of {MAX_QUESTION_LENGTH:,} characters. Shorten it.")
    if not layout.pictures:
        return problem
    needs_a_picture = _IMAGE_MARK.search(all_text) or _MENTIONS_A_PICTURE.search(problem.bare_question)
    if needs_a_picture and not has_picture:
        raise row.unusable(
            f"the question speaks of a picture, but '{layout.image[0]}' is empty or missing. "
            "Fill it in, or name the pictures' column with 'columns: {image: NAME}'."
        )
    return replace(
        problem,
        question=_without_mark(problem.question),
        bare=None if problem.bare is None else _without_mark(problem.bare),
        system=_without_mark(problem.system),
        history=tuple((_without_mark(user), _without_mark(reply)) for user, reply in problem.history),
    )


def _without_mark(text: str) -> str:
    """Take out `<image>`, since the chat template puts in the model's own mark."""
    return _IMAGE_MARK.sub("", text).strip() if _IMAGE_MARK.search(text) else text


def _from_template(row: Row, template: str, layout: Layout, options: Options) -> Problem:
    # `{question}` is the question under any of its names, unless another column is called that.
    question_names = {"question", column_name(layout.question[0])}
    question = row.find(*layout.question)
    if question:
        if row.find("question") and not layout.columns.question:
            question_names.clear()
        question_names.add(column_name(question.name))
    question_fields = [name for name in layout.fields if column_name(name) in question_names]
    others = {name: _field_text(row, name, layout) for name in layout.fields if name not in question_fields}

    problem = _from_question(row, layout, options) if question_fields else Problem("", ())
    filled = fill_template(template, others | dict.fromkeys(question_fields, problem.question))
    if options and not question_fields:
        filled = with_options(filled, options, layout)
    bare_parts = sorted(others.get(name, problem.bare_question) for name in layout.fields)
    return replace(problem, question=filled, bare="\n".join(bare_parts))


def _field_text(row: Row, name: str, layout: Layout) -> str:
    cure = "For the text itself in prompt_template, write {{" + name + "}}."
    cell = row.require((name,), cure, may_be_blank=True)
    answer = row.find(*layout.answer)
    if answer and column_name(answer.name) == column_name(name):
        raise row.file_error(
            f"prompt_template would show the answer, '{name}'. {cure} If another column holds the answer, "
            "name it with 'columns: {answer: NAME}'."
        )
    if is_blank(cell.value):
        return ""
    return row.text(name, str(cell.value) if isinstance(cell.value, list | dict) else cell.value)


def _from_question(row: Row, layout: Layout, options: Options) -> Problem:
    cell = row.require(layout.question, "Name its column with 'columns: {question: NAME}'.")
    problem = _parse_question(row, cell, layout.pictures)
    check_not_missing(row, cell.name, problem.question)
    for other in row.find_all(*layout.question):
        if other.name == cell.name or column_name(other.name) in layout.named or is_blank(other.value):
            continue
        if _is_another_question(row, other, problem):
            raise row.file_error(
                f"'{cell.name}' and '{other.name}' differ, and either could be the question. Choose with "
                "'columns: {question: NAME}', or show both with prompt_template."
            )
    question = with_options(problem.question, options, layout) if options else problem.question
    if question == problem.question:
        return problem
    # In another order, the options still make the same problem.
    in_order = [options] if isinstance(options, str) else sorted(options)
    return replace(problem, question=question, bare="\n".join([problem.question, *in_order]))


def _is_another_question(row: Row, cell: Cell, problem: Problem) -> bool:
    try:
        other = _parse_question(row, cell, pictures=True)
    except UnusableRow:
        return True
    if (other.system or other.history) and (other.system, other.history) != (problem.system, problem.history):
        return True
    chosen_text, other_text = normalised(problem.question), normalised(other.question)
    # A `prompt` or `query` may wrap the question in instructions. A longer `problem` holds more of it.
    wraps_the_question = cell.name != "problem" and chosen_text in other_text
    return other_text not in chosen_text and not wraps_the_question


def _parse_question(row: Row, cell: Cell, pictures: bool) -> Problem:
    name, value = cell
    if isinstance(value, str) and _MESSAGES_AS_TEXT.match(value):
        value = parse_literal(value)
    elif not isinstance(value, list | dict):
        return Problem(row.text(name, value), ())

    messages = [value] if isinstance(value, dict) else value
    if not (isinstance(messages, list) and all(isinstance(m, dict) and "role" in m for m in messages)):
        raise row.unusable(f"'{name}' should be text, or a whole list of {{role, content}} messages.")
    roles = [str(message["role"]).strip().lower() for message in messages]
    roles = [_ROLES.get(role, role) for role in roles]
    texts = [_message_text(row, name, message.get("content"), pictures) for message in messages]
    has_system = roles[:1] == ["system"]
    system = texts.pop(0) if has_system else ""
    turns = roles[1:] if has_system else roles
    if turns != ["user", "assistant"] * (len(turns) // 2) + ["user"]:
        raise row.unusable(
            f"'{name}' has the roles {', '.join(roles):.200}. After at most one system message, user and "
            "assistant must take turns, with the user first and last."
        )
    *earlier, question = texts
    if not question and not pictures:
        raise row.unusable(f"the last message of '{name}' is empty. Fill it in, or delete the row.")
    history = tuple(zip(earlier[::2], earlier[1::2], strict=True))
    return Problem(question, (), system=system, history=history, is_chat=True)


def _message_text(row: Row, name: str, content: object, pictures: bool) -> str:
    """Return a message's text, without the part that stands for the image in TRL's messages."""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        allowed = {"text", "image"} if pictures else {"text"}
        others = {str(part.get("type")) for part in content} - allowed
        if others:
            raise row.unusable(f"'{name}' has a part of type {min(others):.40}. Images need pictures: true.")
        content = "\n".join(row.text(name, part["text"]) for part in content if part.get("text"))
    if content is None:
        raise row.unusable(f"a message of '{name}' has no content. Fill it in, or delete the row.")
    return row.text(name, content)


def check_no_column_is_lost(row: Row, problem: Problem, layout: Layout, options: Options) -> None:
    """Refuse a row with text, options or a picture that belong to its question but are not in the prompt."""
    prompt = "\n".join([problem.system, *chain(*problem.history), problem.question])
    is_letter = len(problem.answers) == 1 and re.fullmatch("[A-E]", problem.answers[0])
    lacks_options = is_letter and not options and not _A_AND_B.search(problem.question[-2000:])
    image_cell = row.find(*layout.image) if layout.pictures else None
    image_name = column_name(image_cell.name) if image_cell else None
    for heading, value in row.cells:
        name = column_name(heading)
        if name in layout.named or is_blank(value):
            continue
        is_a_list = isinstance(value, list) and len(value) > 1
        # Beside the picture that is shown, a column without a number is that picture, or its path.
        is_shown = name == image_name or (problem.image and not heading[-1:].isdigit())
        if name in _PARTS_OF_A_QUESTION and normalised(str(value)) not in normalised(prompt):
            what, cure = "a part of the question", f"""'prompt_template: "{{{heading}}} {{question}}"'"""
        elif lacks_options and is_a_list and name not in (*layout.question, *ANSWER):
            what, cure = "the options of a multiple choice", f"'columns: {{options: {heading}}}'"
        elif is_picture(name, value) and not is_shown:
            what = "a picture"
            cure = f"'columns: {{image: {heading}}}' and 'pictures: true', which takes one picture a row"
        else:
            continue
        raise row.file_error(
            f"'{heading}' looks like {what}, and the model would not see it. Show it with {cure}, or leave "
            f"it out with 'columns: {{ignore: [{heading}]}}'."
        )
