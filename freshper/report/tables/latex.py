"""Tables and figures for LaTeX: a float that fits a page, or a table that runs over several."""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence

from freshper.report.tables.markup import Cell, Summary, Table

MOST_COLUMNS = 5  # of values with intervals, on a line of 5.5 inches
HEADING_LETTERS = 14
_ESCAPES = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    | {symbol: f"${symbol}$" for symbol in "<>|"}
    | {symbol: f"{{{symbol}}}" for symbol in "[]*"}  # after a line break, they would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--"}
    | {"τ": r"$\tau$", "Δ": r"$\Delta$", "∞": r"$\infty$", "±": r"$\pm$", "−": "$-$", "×": r"$\times$"}
    | {"α": r"$\alpha$", "β": r"$\beta$", "γ": r"$\gamma$", "ε": r"$\epsilon$", "μ": r"$\mu$"}
    | {"λ": r"$\lambda$", "≤": r"$\leq$", "≥": r"$\geq$", "†": r"\dag{}"}
)
_NO_WIDER = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_NO_TALLER = r"\resizebox*{!}{\ifdim\totalheight>0.7\textheight 0.7\textheight\else\totalheight\fi}"


def escaped(text: str) -> str:
    return text.translate(_ESCAPES)


def long_table(table: Table, name: str) -> str:
    """Return every column and section of a table, on as many pages as it takes."""

    def line(row: Sequence[str]) -> str:
        return _line(map(escaped, row))

    columns = r"@{\extracolsep{\fill}}l" + "r" * (len(table.header) - 1) + "@{}"
    lines = [
        r"% Needs \usepackage{booktabs,longtable}.",
        r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}\setlength{\LTleft}{0pt}\setlength{\LTright}{0pt}",
        rf"\begin{{longtable}}{{{columns}}}",
        rf"\caption{{{escaped(table.caption)}}}{_label('tab', name)} \\",
        rf"\toprule {line(table.header)} \endfirsthead",
        rf"\toprule {line(table.header)} \endhead",
    ]
    for section in table.sections:
        heading = rf"\textbf{{{escaped(section.title)}}}: {escaped(section.details)}"
        across = r"\rlap{\parbox[t]{\linewidth}{" + heading + r"\strut}} \\*"  # widens no column
        lines += [r"\midrule", across, *map(line, section.rows)]
    lines += [r"\bottomrule", r"\end{longtable}"]
    lines += [rf"\noindent {escaped(note)}\par" for note in table.notes]
    return "\n".join([*lines, r"\endgroup", ""])


def page_table(title: str, summary: Summary, name: str) -> str:
    """Return a float that fits a page. Too many columns go on in a block below, and the whole may shrink."""
    headings = list(summary.columns)
    width = math.ceil(len(headings) / math.ceil(len(headings) / MOST_COLUMNS))
    lines = []
    for first in range(0, len(headings), width):
        block = headings[first:][:width]
        titles, units = zip(*block, strict=True)
        lines += [r"\midrule" if first else r"\toprule", _line(["Method", *map(_stacked, titles)])]
        lines += [_line(["", *(rf"{{\scriptsize {escaped(unit)}}}" for unit in units)]), r"\midrule"]
        for row in summary.rows:
            cells = [summary.columns[heading].get(row) for heading in block]
            if any(cells):
                lines.append(_line([escaped(row), *map(_cell, cells)]))
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table}[tp]",
            r"\centering",
            rf"\caption[{{{escaped(title)}}}]{{{escaped(' '.join([f'{title}.', *summary.notes]))}}}",
            _label("tab", name),
            r"\smallskip\small\setlength{\tabcolsep}{4pt}",
            f"{_NO_WIDER}{{{_NO_TALLER}{{%",
            rf"\begin{{tabular}}{{@{{}}l{'c' * width}@{{}}}}",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}}",
            r"\end{table}",
            "",
        ]
    )


def is_figure(text: str, name: str) -> bool:
    """Return whether `figure` wrote this text for this name, with whatever caption."""
    head, _, tail = figure("CAPTION", name).partition("CAPTION")
    return text.startswith(head) and text.endswith(tail)


def figure(caption: str, name: str) -> str:
    return "\n".join(
        [
            r"% Needs \usepackage{graphicx}, and this folder in \graphicspath.",
            r"\begin{figure}[tp]",
            r"\centering",
            rf"{_NO_WIDER}{{{_NO_TALLER}{{\includegraphics{{{name}.pdf}}}}}}",
            rf"\caption{{{escaped(caption)}}}",
            _label("fig", name),
            r"\end{figure}",
            "",
        ]
    )


def _stacked(heading: str) -> str:
    lines = textwrap.wrap(heading, HEADING_LETTERS, break_long_words=False, break_on_hyphens=False)
    return r"\shortstack{" + r"\\".join(rf"\strut {escaped(line)}" for line in lines) + "}"


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return "--"
    mean, _, margin = cell.text.partition("±")
    text = escaped(mean)
    if cell.is_best:
        text = rf"\textbf{{\boldmath {text}}}"
    elif cell.is_tied:
        text = rf"\underline{{{text}}}"
    if margin:
        text += rf"\,{{\scriptsize$\pm${margin}}}"
    return text


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _label(kind: str, name: str) -> str:
    return rf"\label{{{kind}:{re.sub(r'[^A-Za-z0-9_.-]', '-', name)}}}"
