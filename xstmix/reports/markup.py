"""HTML in which text is escaped unless it was made here."""

import base64
import html
import io
from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure


class Markup(str):
    """Finished HTML."""


def tag(name: str, /, *children: object, **attributes: str) -> Markup:
    """An element. An attribute's trailing underscore is dropped, as in ``class_``."""
    opening = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    if name in ("img", "meta", "link"):
        return Markup(f"<{name}{opening}>")
    content = "".join(child if isinstance(child, Markup) else html.escape(str(child)) for child in children)
    return Markup(f"<{name}{opening}>{content}</{name}>")


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    head = tag("tr", *(tag("th", cell, scope="col") for cell in header))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="scroll")


def definitions(pairs: Iterable[tuple[str, object]]) -> Markup:
    return tag("dl", *(part for term, meaning in pairs for part in (tag("dt", term), tag("dd", meaning))))


def picture(figure: Figure, caption: str) -> Markup:
    """The figure as an embedded PNG, above its caption."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110, bbox_inches="tight", pil_kwargs={"compress_level": 3})
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return tag("figure", tag("img", src=source, alt=caption), tag("figcaption", caption))
