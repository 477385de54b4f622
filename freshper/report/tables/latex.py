"""Tables and figures for LaTeX: a float that fits a page, or a table that runs over several."""

import math
import re
import textwrap
from collections.abc import Iterable

from freshper.report.tables.markup import Table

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
    header = _line(map(escaped, table.header))
    columns = r"@{\extracolsep{\fill}}l" + "r" * (len(table.header) - 1) + "@{}"
    lines = [
        r"% Needs \usepackage{booktabs,longtable}.",
        r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}\setlength{\LTleft}{0pt}\setlength{\LTright}{0pt}",
        rf"\begin{{longtable}}{{{columns}}}",
        rf"\caption{{{escaped(table.caption)}}}{_label('tab', name)} \\",
        rf"\toprule {header} \endfirsthead \toprule {header} \endhead",
    ]
    for title, details, rows in table.sections:
        heading = rf"\textbf{{{escaped(title)}}}: {escaped(details)}"
        across = r"\rlap{\parbox[t]{\linewidth}{" + heading + r"\strut}} \\*"  # widens no column
        lines += [r"\midrule", across, *(_line(map(escaped, row)) for row in rows)]
    notes = [rf"\noindent {escaped(note)}\par" for note in table.notes]
    return "\n".join([*lines, r"\bottomrule", r"\end{longtable}", *notes, r"\endgroup", ""])


def page_table(title: str, gist: Table, name: str) -> str:
    """Return a float that fits a page. Too many columns go on in a block below, and the whole may shrink."""
    count = len(gist.header) - 1
    width = math.ceil(count / math.ceil(count / MOST_COLUMNS))
    lines = [rf"\begin{{tabular}}{{@{{}}l{'c' * width}@{{}}}}"]
    for first in range(1, count + 1, width):
        block = slice(first, first + width)
        header = _line(["Method", *gist.header[block]])
        lines += [r"\midrule" if first > 1 else r"\toprule", header, r"\midrule"]
        lines += [_line([row[0], *row[block]]) for row in gist.sections[0].rows if set(row[block]) != {"--"}]
    tabular = "\n".join(["%", *lines, r"\bottomrule", r"\end{tabular}"])
    caption = escaped(" ".join([f"{title}.", *gist.notes]))
    body = [rf"\caption[{{{escaped(title)}}}]{{{caption}}}", _label("tab", name)]
    body += [r"\smallskip\small\setlength{\tabcolsep}{4pt}", _fitted(tabular)]
    return _float("table", r"\usepackage{booktabs,graphicx}", body)


def heading(title: str, unit: str) -> str:
    lines = textwrap.wrap(title, HEADING_LETTERS, break_long_words=False, break_on_hyphens=False)
    stack = [*(rf"\strut {escaped(line)}" for line in lines), rf"\strut\scriptsize {escaped(unit)}"]
    return r"\shortstack{" + r"\\".join(stack) + "}"


def value(text: str, is_best: bool, is_tied: bool) -> str:
    """Return `0.500±0.020` with a small margin, and a mean that is bold if best and underlined if tied."""
    mean, _, margin = map(escaped, text.partition("±"))
    if is_best:
        mean = rf"\textbf{{\boldmath {mean}}}"
    elif is_tied:
        mean = rf"\underline{{{mean}}}"
    return rf"{mean}\,{{\scriptsize$\pm${margin}}}" if margin else mean


def is_figure(text: str, name: str) -> bool:
    """Return whether `figure` wrote this text for this name, with whatever caption."""
    head, _, tail = figure("CAPTION", name).partition("CAPTION")
    return text.startswith(head) and text.endswith(tail)


def figure(caption: str, name: str) -> str:
    picture = _fitted(rf"\includegraphics{{{name}.pdf}}")
    body = [picture, rf"\caption{{{escaped(caption)}}}", _label("fig", name)]
    return _float("figure", r"\usepackage{graphicx}, and this folder in \graphicspath", body)


def _float(kind: str, needs: str, body: list[str]) -> str:
    lines = [f"% Needs {needs}.", rf"\begin{{{kind}}}[tp]", r"\centering", *body, rf"\end{{{kind}}}"]
    return "\n".join(lines) + "\n"


def _fitted(content: str) -> str:
    return f"{_NO_WIDER}{{{_NO_TALLER}{{{content}}}}}"


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _label(kind: str, name: str) -> str:
    return rf"\label{{{kind}:{re.sub(r'[^A-Za-z0-9_.-]', '-', name)}}}"
