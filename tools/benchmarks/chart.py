"""The ratios to peers as a bar chart, on a logarithmic scale, with a mark at each target."""

import math
from html import escape

from tools.benchmarks.harness import Figure

LABELS, BARS, ROW = 470, 380, 24
LEAST, MOST = 0.5, 128


def _x(ratio: float) -> float:
    return round(LABELS + BARS * math.log(min(max(ratio, LEAST), MOST) / LEAST, MOST / LEAST), 1)


def chart(figures: list[Figure]) -> str:
    rows = [figure for figure in figures if figure.ratio and figure.wanted]
    bottom = 40 + ROW * len(rows)
    shapes = [f'<text x="{LABELS}" y="20">Times the peer. The black mark is the target.</text>']
    for tick in (1, 2, 5, 10, 25, 100):
        shapes.append(f'<path d="M{_x(tick)} 34V{bottom}" stroke="#ddd"/>')
        shapes.append(f'<text x="{_x(tick)}" y="{bottom + 16}" text-anchor="middle">{tick}</text>')
    for n, figure in enumerate(rows):
        assert figure.ratio and figure.wanted
        y, colour = 40 + ROW * n, "#2a9d8f" if figure.met else "#e76f51"
        label = escape(f"{figure.work} ({figure.target.partition('times ')[2]})".replace("`", ""))
        shapes += [
            f'<text x="{LABELS - 8}" y="{y + 13}" text-anchor="end">{label}</text>',
            f'<path d="M{LABELS} {y + 9}H{_x(figure.ratio)}" stroke="{colour}" stroke-width="14"/>',
            f'<path d="M{_x(figure.wanted)} {y}v18" stroke="#000" stroke-width="2"/>',
            f'<text x="{_x(max(figure.ratio, figure.wanted)) + 6}" y="{y + 13}">{figure.ratio:.1f}</text>',
        ]
    size = f'width="{LABELS + BARS + 50}" height="{bottom + 28}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])
