"""A small table with a heading and notes, for a terminal or a notebook."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, Self


class Report(str):
    """Plain text that a notebook shows as a table. The first row names the columns, and the first column the rows."""

    _parts: tuple[str, list[Sequence[str]], list[str]]

    def __new__(cls, heading: str, rows: Iterable[Sequence[str]], notes: Iterable[str] = ()) -> Self:
        rows, notes = list(rows), list(notes)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]
        report = super().__new__(cls, "\n\n".join(filter(None, [heading, "\n".join(lines), "\n".join(notes)])))
        report._parts = heading, rows, notes
        return report

    def __getnewargs__(self) -> Any:
        return self._parts

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        heading, (names, *rows), notes = self._parts
        body = "".join(_html_row("td", row) for row in rows)
        table = f"<table><thead>{_html_row('th', names)}</thead><tbody>{body}</tbody></table>"
        # The classes keep Jupyter from reading the text between two dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{_paragraph([heading])}{table}{_paragraph(notes)}</div>'


def counted(n: int, noun: str) -> str:
    """Such as "1 seed" or "1,000 seeds"."""
    return f"{n:,} {noun}" + "s" * (n != 1)


def _html_row(tag: str, cells: Sequence[str]) -> str:
    sides = ["left"] + ["right"] * (len(cells) - 1)
    tagged = (f'<{tag} style="text-align:{side}">{escape(x)}</{tag}>' for x, side in zip(cells, sides, strict=True))
    return f"<tr>{''.join(tagged)}</tr>"


def _paragraph(lines: Sequence[str]) -> str:
    return "<p>" + escape("\n".join(lines)).replace("\n", "<br>") + "</p>"
