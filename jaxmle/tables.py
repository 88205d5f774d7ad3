"""Results as tables, in a terminal and in a notebook."""

import abc
import math
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple


class Table(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]] = ()
    """The first holds the headings, and the first cell of each other one is its name."""
    notes: Sequence[str] = ()

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = [
            "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for name, *cells in self.rows
        ]
        return "\n".join([self.title, *lines, *self.notes])

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
            return f'<tr><th style="text-align: left">{escape(cells[0])}</th>{rest}</tr>'

        head = "".join(row(cells, "th") for cells in self.rows[:1])
        body = "".join(row(cells, "td") for cells in self.rows[1:])
        table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>" * bool(head)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        # The classes keep a notebook from reading a $ as the start of a formula.
        classes = "tex2jax_ignore mathjax_ignore"
        return f'<div class="{classes}"><p><b>{escape(self.title)}</b></p>{table}{notes}</div>'


class Shown(abc.ABC):
    """A result that prints as a table."""

    @abc.abstractmethod
    def _table(self) -> Table: ...

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def digits(value: Any, error: Any) -> str:
    """Six digits, or as many as it takes to show the first three of the error."""
    telling = 0 < error < abs(value) < math.inf
    count = 3 + math.ceil(math.log10(abs(value) / error)) if telling else 0
    return number(value, min(max(count, 6), 17))


def number(value: Any, count: int = 3) -> str:
    return f"{value:.{count}g}".replace("nan", "-")
