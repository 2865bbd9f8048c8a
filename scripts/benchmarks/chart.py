"""The ratios as a bar chart in SVG."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from math import log10

from benchmarks.report import TIMES, figure, with_goals
from benchmarks.results import Table

_WIDTH, _LEFT, _RIGHT, _TOP, _STEP = 760, 350, 64, 62, 28
_INK, _FAINT, _GRID = "#1f2328", "#59636e", "#d8dee4"
_COLOURS = {"openai": "#2f6fbd", "LiteLLM": "#1a7f5a"}


def draw(tables: Iterable[Table]) -> str:
    """Draw one bar for each table: the lowest ratio among its cases."""
    lowest: dict[str, tuple[float, str]] = {}
    for table, _, goal, ratio in with_goals(tables):
        lowest[table.title] = min(lowest.get(table.title, (ratio, goal.peer)), (ratio, goal.peer))
    top = max(10, *(ratio for ratio, _ in lowest.values()))
    bottom = _TOP + _STEP * len(lowest)

    def x_of(ratio: float) -> float:
        return round(_LEFT + max(log10(ratio), 0) / log10(top) * (_WIDTH - _LEFT - _RIGHT), 1)

    title = "How many times less CPU or memory turnwire takes"
    shapes = [
        f'<title>{title}</title><rect width="100%" height="100%" fill="#fff"/>',
        _text(16, 26, title, 'font-size="16" font-weight="bold"'),
        _text(16, 45, "The lowest ratio of each kind of work, on a log scale", f'fill="{_FAINT}"'),
    ]
    for tick in (tick for tick in (1, 2, 5, 10, 20, 50, 100, 200) if tick <= top):
        style = f'text-anchor="middle" fill="{_FAINT}"'
        shapes.append(f'<path d="M{x_of(tick)} {_TOP}V{bottom}" stroke="{_GRID}"/>')
        shapes.append(_text(x_of(tick), bottom + 16, f"{tick}{TIMES}", style))
    for number, (work, (ratio, peer)) in enumerate(lowest.items()):
        y, end = _TOP + _STEP * number + 5, x_of(ratio)
        shapes += [
            _text(16, y + 14, work),
            _text(_LEFT - 8, y + 14, f"vs {peer}", f'text-anchor="end" fill="{_COLOURS[peer]}"'),
            f'<path d="M{_LEFT} {y}H{end}v18H{_LEFT}z" fill="{_COLOURS[peer]}"/>',
            _text(end + 5, y + 14, f"{figure(ratio)}{TIMES}", 'font-weight="bold"'),
        ]
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 28}" '
        f'viewBox="0 0 {_WIDTH} {bottom + 28}" font-family="Helvetica, Arial, sans-serif" '
        f'font-size="13" fill="{_INK}">'
    )
    return "\n".join([head, *shapes, "</svg>\n"])


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(text)}</text>'
