"""A small table with a heading and notes, for a terminal, a notebook or a paper."""

import html
import re
from collections.abc import Iterable, Sequence
from typing import Self

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_MARKDOWN_MARKUP = re.compile(
    r"""[\\`*_|$~\#]
    | \](?=[(\[:])                 # a link
    | ^[-+](?=[-\ ]) | (?<=\d)[.)](?=\ )  # an item of a list
    """,
    re.VERBOSE,
)


class Report(str):
    """Plain text that a notebook shows as a table. The first row names the columns, and the first column the rows."""

    _heading: str
    _rows: list[Sequence[str]]
    _notes: list[str]

    def __new__(cls, heading: str, rows: Iterable[Sequence[str]], notes: Iterable[str] = ()) -> Self:
        rows = list(rows)
        notes = list(notes)
        table = "\n".join("  ".join(row).rstrip() for row in _aligned(rows))
        report = super().__new__(cls, _paragraphs(heading, table, "\n".join(notes)))
        report._heading = heading
        report._rows = rows
        report._notes = notes
        return report

    def __getnewargs__(self) -> tuple[str, list[Sequence[str]], list[str]]:  # type: ignore[override]
        return self._heading, self._rows, self._notes

    def __repr__(self) -> str:
        return str(self)

    def to_markdown(self, *, notes: bool = True) -> str:
        """As GitHub's Markdown. With `notes=False`, the table alone."""
        names, *rows = _aligned([[_markdown_text(cell) for cell in row] for row in self._rows])
        rule = [":".ljust(len(names[0]), "-"), *("-:".rjust(len(name), "-") for name in names[1:])]
        table = "\n".join(f"| {' | '.join(row)} |" for row in [names, rule, *rows])
        if not notes:
            return table
        heading = map(_markdown_text, self._heading.splitlines())
        return _paragraphs(*heading, table, *map(_markdown_text, self._notes))

    def to_latex(self, *, notes: bool = True) -> str:
        """As LaTeX, for the package booktabs. With `notes=False`, the tabular alone."""
        cells = [[latex_text(cell) for cell in row] for row in self._rows]
        for row in cells[1:]:
            row[1:] = [re.sub(r"(?<!\w)-(?=\d|inf)", "$-$", figure) for figure in row[1:]]
        names, *rows = (" & ".join(row) + r" \\" for row in _aligned(cells))
        begin = r"\begin{tabular}{l" + "r" * (len(cells[0]) - 1) + "}"
        table = "\n".join([begin, r"\toprule", names, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])
        if not notes:
            return table
        return _paragraphs(*map(latex_text, self._heading.splitlines()), table, *map(latex_text, self._notes))

    def _repr_html_(self) -> str:
        names, *rows = self._rows
        body = "".join(_html_row("td", row) for row in rows)
        table = f"<table><thead>{_html_row('th', names)}</thead><tbody>{body}</tbody></table>"
        content = _html_paragraph([self._heading]) + table + _html_paragraph(self._notes)
        # The classes keep Jupyter from reading the text between two dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


class Reported:
    """A base for figures that print as a `Report`."""

    _report: Report

    def to_markdown(self, *, notes: bool = True) -> str:
        """As GitHub's Markdown. With `notes=False`, the table alone."""
        return self._report.to_markdown(notes=notes)

    def to_latex(self, *, notes: bool = True) -> str:
        """As LaTeX, for the package booktabs. With `notes=False`, the tabular alone."""
        return self._report.to_latex(notes=notes)

    def __repr__(self) -> str:
        return str(self._report)

    def _repr_html_(self) -> str:
        return self._report._repr_html_()


def counted(n: int, noun: str) -> str:
    """Such as "1 seed" or "1,000 seeds"."""
    return f"{n:,} {noun}" + "s" * (n != 1)


def latex_text(text: str) -> str:
    """One line that LaTeX prints as it stands."""
    escaped = " ".join(text.split()).translate(_LATEX_ESCAPES)
    # An empty group keeps two hyphens from making a dash, and a leading [ or * from joining the command before it.
    return re.sub(r"(?<=-)(?=-)|^(?=[\[*])", "{}", escaped)


def _markdown_text(text: str) -> str:
    return html.escape(_MARKDOWN_MARKUP.sub(r"\\\g<0>", " ".join(text.split())), quote=False)


def _aligned(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows]


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _html_row(tag: str, cells: Sequence[str]) -> str:
    tagged = (
        f'<{tag} style="text-align:{"right" if i else "left"}">{html.escape(cell)}</{tag}>'
        for i, cell in enumerate(cells)
    )
    return f"<tr>{''.join(tagged)}</tr>"


def _html_paragraph(lines: Sequence[str]) -> str:
    return "<p>" + html.escape("\n".join(lines)).replace("\n", "<br>") + "</p>"
