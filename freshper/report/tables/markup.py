"""One table of plain text, set for the terminal, Markdown and LaTeX."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

TERMINAL_WIDTH = 110

_LATEX = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    | {symbol: f"${symbol}$" for symbol in "<>|"}
    | {symbol: f"{{{symbol}}}" for symbol in "[]*"}  # after a line break, they would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--"}
    | {"τ": r"$\tau$", "Δ": r"$\Delta$", "∞": r"$\infty$", "±": r"$\pm$", "−": "$-$", "×": r"$\times$"}
    | {"α": r"$\alpha$", "β": r"$\beta$", "γ": r"$\gamma$", "ε": r"$\epsilon$", "μ": r"$\mu$"}
)


@dataclass(frozen=True)
class Section:
    title: str
    details: str
    rows: list[list[str]]


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]  # the first column is set flush left, the others flush right
    sections: list[Section]
    notes: list[str]
    records: list[dict[str, object]]  # the rows of its CSV file


def as_text(table: Table) -> str:
    rows = [table.header, *(row for section in table.sections for row in section.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def aligned(row: Sequence[str]) -> str:
        numbers = [cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True)]
        return "  ".join([row[0].ljust(widths[0]), *numbers]).rstrip()

    def wrapped(text: str) -> str:
        return textwrap.fill(text, TERMINAL_WIDTH, subsequent_indent="  ", break_on_hyphens=False)

    header = aligned(table.header)
    lines = [wrapped(table.caption), "", header, "-" * len(header)]
    for section in table.sections:
        lines += [wrapped(f"{section.title}: {section.details}"), *map(aligned, section.rows), ""]
    return "\n".join([*lines, *map(wrapped, table.notes)])


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|#~&$]", r"\\\g<0>", text)

    def line(row: Sequence[str]) -> str:
        return f"| {' | '.join(map(escaped, row))} |"

    head = [line(table.header), "|:--" + "|--:" * (len(table.header) - 1) + "|"]
    lines = [f"# {escaped(table.caption)}", ""]
    for section in table.sections:
        lines += [f"**{escaped(section.title)}**: {escaped(section.details)}", ""]
        lines += [*head, *map(line, section.rows), ""]
    return "\n".join([*lines, *(f"- {escaped(note)}" for note in table.notes), ""])


def as_latex(table: Table) -> str:
    def escaped(text: str) -> str:
        return text.translate(_LATEX)

    def line(row: Sequence[str]) -> str:
        return " & ".join(map(escaped, row)) + r" \\"

    columns = r"@{\extracolsep{\fill}}l" + "r" * (len(table.header) - 1) + "@{}"
    lines = [
        r"% Needs \usepackage{booktabs,longtable}.",
        r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}\setlength{\LTleft}{0pt}\setlength{\LTright}{0pt}",
        rf"\begin{{longtable}}{{{columns}}}",
        rf"\caption{{{escaped(table.caption)}}} \\",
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
