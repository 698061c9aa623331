"""HTML that needs no network."""

import base64
import html
import io
from collections.abc import Sequence
from typing import Any

_STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0 }
th, td { border-bottom: 1px solid #ccc; padding: .25rem .8rem; text-align: left }
p, td:nth-child(-n+2) { overflow-wrap: anywhere }
img { max-width: 100% }
.note { background: #fff3cd; padding: .5rem .8rem }
"""


def element(tag: str, words: str, kind: str | None = None) -> str:
    return f"<{tag}{f' class={kind!r}' if kind else ''}>{html.escape(words)}</{tag}>"


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = (
        "".join(element("td" if k else "th", cell) for cell in row) for k, row in enumerate(rows)
    )
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


def image(figure: Any, description: str) -> str:
    """The figure as an inline picture. It is then closed."""
    import matplotlib.pyplot as plt

    with io.BytesIO() as picture:
        figure.savefig(picture, format="png", dpi=110)
        encoded = base64.b64encode(picture.getvalue()).decode()
    plt.close(figure)
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{encoded}">'


def page(title: str, parts: Sequence[str]) -> str:
    head = f'<meta charset="utf-8">{element("title", title)}<style>{_STYLE}</style>'
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n'
        + "\n".join(parts)
        + "\n</body></html>\n"
    )
