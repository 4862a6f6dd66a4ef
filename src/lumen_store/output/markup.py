"""HTML in which text from data stays text. It has no script, and needs no network."""

from __future__ import annotations

import colorsys
import html
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from lumen_store.core.schema import Column, dtype_name, listing
from lumen_store.core.terminal import plain, shortened

MOST_COLUMNS = 30

_NAMED_CLASSES = 20
_DRAWN_CLASSES = 100
_MOST_BARS = 60

# Colours follow the page's own, so that one style suits light and dark notebooks.
_STYLE = """
.lumen {font: 14px/1.45 system-ui, sans-serif; overflow-x: auto}
.lumen h3 {font-size: 16px; margin: 0 0 4px}
.lumen h4 {font-size: 14px; margin: 16px 0 4px}
.lumen p, .lumen ul {margin: 4px 0}
.lumen table {border-collapse: collapse; margin: 4px 0; font-size: 13px; color: inherit; table-layout: auto}
.lumen th, .lumen td {padding: 3px 10px; text-align: left; vertical-align: middle; unicode-bidi: isolate;
  white-space: nowrap; border-bottom: 1px solid #8884; max-width: none}
.lumen img {width: 56px; height: 56px; max-width: none; display: block; margin: 0}
.lumen .faint {opacity: .7}
.lumen .good, .lumen .bad {padding: 2px 8px; border-left: 4px solid #2e9e5b; background: #2e9e5b22}
.lumen .bad {border-color: #d9480f; background: #d9480f22}
.lumen .bar {display: flex; width: min(420px, 55vw); height: 16px; background: #8883}
.lumen .key {display: inline-block; width: 10px; height: 10px; margin-right: 4px}
.lumen .name {display: inline-block; margin-right: 12px; unicode-bidi: isolate}
"""
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="color-scheme" content="light dark">{title}</head>
<body style="margin: 24px">{body}</body></html>
"""

Part = TypeVar("Part")
Label = TypeVar("Label")


class Html(str):
    """Markup. Any other text is escaped wherever it goes."""


def element(name: str, /, *children: object, **attributes: str) -> Html:
    """Return an element. `class_` is its class."""
    settings = "".join(f' {key.rstrip("_")}="{_escaped(value)}"' for key, value in attributes.items())
    inside = "".join(child if isinstance(child, Html) else _escaped(child) for child in children)
    return Html(f"<{name}{settings}>" if name == "img" else f"<{name}{settings}>{inside}</{name}>")


def _escaped(value: object) -> str:
    return html.escape(plain(str(value)))


def fragment(title: str, *parts: Html) -> Html:
    """Return a view for a notebook, which must not take a `$` in the data for a formula."""
    body = element("div", element("h3", title), *parts, class_="lumen tex2jax_ignore mathjax_ignore")
    return Html(f"<style>{_STYLE}</style>{body}")


def page(title: str, fragments: Iterable[str]) -> str:
    """Return fragments as a whole page."""
    return _PAGE.format(title=element("title", title), body="<br>".join(fragments))


def note(text: str) -> Html:
    """Return a line of lesser weight."""
    return element("p", text, class_="faint")


def verdict(text: str, *, is_good: bool) -> Html:
    """Return a line that stands out."""
    return element("p", text, class_="good" if is_good else "bad")


def bullets(items: Sequence[object], most: int = 20) -> Html:
    """Return the first items as a list."""
    more = [f"and {len(items) - most:,} more"] * (len(items) > most)
    return element("ul", *(element("li", one) for one in (*items[:most], *more)))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    """Return a table."""
    head = element("tr", *(element("th", name) for name in header))
    body = (element("tr", *(element("td", cell) for cell in row)) for row in rows)
    return element("table", element("thead", head), element("tbody", *body))


def column_table(columns: Mapping[str, Column]) -> Html:
    """Return the first columns' types, shapes and classes."""
    rows = [
        [
            name,
            dtype_name(column),
            column.shape or "",
            listing(column.classes, most=6) if column.classes else "",
        ]
        for name, column in list(columns.items())[:MOST_COLUMNS]
    ]
    more = [note(f"{len(columns) - len(rows):,} more columns are not shown.")] * (len(columns) > len(rows))
    return element("div", *[table(["column", "type", "shape", "classes"], rows)] * bool(rows), *more)


def colour(number: int) -> tuple[int, ...]:
    """Return a class's red, green and blue."""
    # Steps of the golden ratio keep neighbours far apart in hue, for any number of classes.
    channels = colorsys.hsv_to_rgb((0.58 + number * 0.618034) % 1, 0.55, (0.85, 0.7)[number % 2])
    return tuple(round(255 * channel) for channel in channels)


def balance(name: str, sizes: Mapping[Part, int], counts: Mapping[Part, Mapping[Label, int]]) -> Html:
    """Return a bar of class shares for each part of a mark, given its rows and those of each class."""
    classes = list(dict.fromkeys(one for own in counts.values() for one in own))
    paints = {one: f"background: rgb{colour(number)}" for number, one in enumerate(classes[:_DRAWN_CLASSES])}

    def bar(part: Part) -> Html:
        own = counts.get(part, {})
        whole = max(sizes[part], sum(own.values()), 1)  # A row may have several labels.
        pieces = (
            element("div", style=f"width: {own[one] / whole:.3%}; {paint}", title=f"{one}: {own[one]:,}")
            for one, paint in paints.items()
            if own.get(one)
        )
        return element("div", *pieces, class_="bar")

    rows = [[part, f"{sizes[part]:,}", *[bar(part)] * bool(classes)] for part in list(sizes)[:_MOST_BARS]]
    keys = [
        element(
            "span", element("span", class_="key", style=paints[one]), shortened(str(one), 40), class_="name"
        )
        for one in classes[:_NAMED_CLASSES]
    ]
    hidden = {"classes": len(classes) - len(keys), "parts": len(sizes) - len(rows)}
    return element(
        "div",
        table([name, "rows", *["classes"] * bool(classes)], rows),
        element("p", *keys),
        *(note(f"{count:,} more {what} are not listed.") for what, count in hidden.items() if count),
    )
