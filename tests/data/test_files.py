import gzip
import json

import pytest

from freshper.cli.data import describe
from freshper.errors import UserError

RECORDS = [{"question": "Zoë, 1; 2?", "answer": 3.5}, {"question": "Two\nlines", "answer": 1200.0}]
UNDERSTOOD = [{"question": "Zoë, 1; 2?", "answers": ["3.5"]}, {"question": "Two\nlines", "answers": ["1200"]}]
CSV = 'question,answer\n"Zoë, 1; 2?",3.5\n"Two\nlines",1200\n'
JSONL = "\n".join(map(json.dumps, RECORDS))

SAME_ROWS = {
    "clean.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "wide.txt": CSV.encode("utf-16"),
    "titled.csv": 'Problem,,\nsep=,\n\n,Question , ANSWER,\n,"Zoë, 1; 2?", 3.5,\n,,,\n,"Two\nlines",1200,\n',
    "semicolons.csv": 'Problem;Answer\n"Zoë, 1; 2?";3,5\n"Two\nlines";1\u00a0200\n',
    "tabs.tsv": 'answer\tquestion\n3.5\tZoë, 1; 2?\nanswer\tquestion\n1200\t"Two\nlines"',
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "list.json": json.dumps(RECORDS, indent=2),
    "list.jsonl": json.dumps(RECORDS),
    "lines.json": JSONL,
    "wide.json": JSONL.encode("utf-16"),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
}

REFUSED = {
    "blank.csv": (CSV + "Next,\n", "line 5: 'answer' is empty"),
    "comma.csv": ("question,answer\nA, B,3", "line 2: 3 cells under 2 headings"),
    "quote.csv": ('question,answer\nA,1\n"B,2\nC,3', "line 3: .*Close each quoted cell"),
    "latin.csv": (CSV.encode("cp1252"), "line 2: .*Save the file as UTF-8"),
    "headless.csv": ("A,1", "no header.*'question'"),
    "twice.csv": ("question,answer,Answer\nA,1,2", "2 columns are named 'answer'"),
    "labels.csv": ("question,answer,label,Label\nA,1,1,2", "2 columns are named 'label'"),
    "formula.csv": ("question,answer\nA,#DIV/0!", "line 2: .*spreadsheet error"),
    "thousands.csv": ("question;answer\nA;1.200", "line 2: 1.200 is ambiguous"),
    "pair.tsv": ("question\tanswer\nA\t3,5", "line 2: 3,5 is ambiguous"),
    "negative.csv": ("question,answer\nA,(4)", "Write 4 or -4"),
    "list.csv": ('question,answers\nA,"[Paris, Lyon]"', "not a well-formed list"),
    "cut.jsonl": (JSONL[:-5], "line 2: not valid JSON"),
    "commas.jsonl": (JSONL.replace("\n", ",\n"), "line 1: not valid JSON.*one whole object on each line"),
    "indented.jsonl": (json.dumps(RECORDS, indent=2), "line 1: not valid JSON.*a .json file has a list"),
    "unnamed.jsonl": ('{"q": "A", "answer": 1}', "line 1: no 'question' among q, answer"),
    "null.json": ('[{"question": "A", "answer": 0}, {"question": "B", "answer": NaN}]', "row 2: .*empty"),
    "keys.jsonl": ('{"question": "A", "answer": 1, "answer": 2}', "one key twice"),
    "escape.jsonl": (r'{"question": "A", "answer": "\frac{1}{2}"}', "control character"),
    "unmarked.jsonl": (r'{"question": "A", "solution": "Add.\nSo 3."}', "put the answer after ####"),
    "nested.jsonl": ('{"question": "A", "answers": {"text": ["B"]}}', "'answers' holds a dict"),
    "deep.json": ("[" * 100_000, "not valid JSON"),
    "long.jsonl": (json.dumps({"question": "A" * 50_001, "answer": 1}), "limit of 50,000"),
    "huge.csv": (CSV + "A" * 2_000_000, "line 5: over the limit of 1,000,000"),
    "empty.jsonl": ("\n", "has no rows"),
    "text.parquet": (CSV, "not a whole Parquet file"),
    "sheet.xlsx": ("PK", "Save it as one of"),
}


@pytest.fixture
def understood(maths, tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(describe(maths(tmp_path / name)))

    return read


@pytest.mark.parametrize("name", SAME_ROWS)
def test_files_as_people_save_them_read_alike(understood, name):
    assert understood(name, SAME_ROWS[name]) == UNDERSTOOD


def test_parquet_reads_alike(maths, tmp_path):
    from pyarrow import Table, parquet

    parquet.write_table(Table.from_pylist(RECORDS), tmp_path / "rows.parquet")
    assert list(describe(maths(tmp_path / "rows.parquet"))) == UNDERSTOOD


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_place_and_cause(understood, name):
    content, message = REFUSED[name]
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        understood(name, content)


@pytest.mark.parametrize(
    ("cells", "answers"),
    [
        ({"goldenAnswers": ["Paris", 1901, ""]}, ["Paris", "1901"]),
        ({"Golden Answers": "Paris, France"}, ["Paris, France"]),
        ({"answers": '["a, b", 2]'}, ["a, b", "2"]),
        ({"answer": "['a', \"it's\"]"}, ["a", "it's"]),
        ({"answers": "['a' 'b'\n 'c']"}, ["a", "b", "c"]),
        ({"answer": "[0, 1]"}, ["[0, 1]"]),
        ({"answer": "2 + 2 = 4\n#### 1,200"}, ["1,200"]),
        ({"solution": "<answer> 145° </answer>"}, ["145°"]),
        ({"solution": r"So \boxed{9}.", "answer": "033"}, ["033"]),
    ],
)
def test_answers_may_be_lists_strings_or_worked_solutions(understood, cells, answers):
    assert understood("row.jsonl", json.dumps({"question": "Q"} | cells))[0]["answers"] == answers


def test_a_missing_file_is_named(maths):
    with pytest.raises(UserError, match=r"nowhere\.csv: No such file"):
        maths("nowhere.csv").reset()
