"""The loss curve, as SVG."""

from collections.abc import Mapping

import numpy as np

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 400, 60, 690, 40, 350
_COLOURS = ("#4477aa", "#cc3311")
_MOST_POINTS = 200


def draw(series: Mapping[str, Mapping[int, float]]) -> str:
    """One line for each name's losses by step."""
    lines = {name: _averaged(losses) for name, losses in series.items() if losses}
    points = np.concatenate(list(lines.values()))
    steps, losses = _ticks(0, max(points[:, 0].max(), 5)), _ticks(*np.sort(points[:, 1])[[0, -1]])

    def x(step: float) -> str:
        return f"{np.interp(step, steps[[0, -1]], (_LEFT, _RIGHT)):.1f}"

    def y(loss: float) -> str:
        return f"{np.interp(loss, losses[[0, -1]], (_BOTTOM, _TOP)):.1f}"

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-family="sans-serif" font-size="12" text-anchor="middle">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT - 25}" y="22">loss</text>',
        f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_BOTTOM + 38}">step</text>',
    ]
    for loss in losses:
        parts.append(f'<path d="M{_LEFT} {y(loss)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{_LEFT - 25}" y="{y(loss)}" dy="4">{loss:g}</text>')
    parts += [f'<text x="{x(step)}" y="{_BOTTOM + 20}">{step:,.0f}</text>' for step in steps]
    for number, ((name, line), colour) in enumerate(zip(lines.items(), _COLOURS, strict=False)):
        # Repeating the last point lets a line of one point show as a dot.
        corners = " ".join(f"{x(step)},{y(loss)}" for step, loss in [*line, line[-1]])
        parts.append(
            f'<polyline points="{corners}" fill="none" stroke="{colour}" stroke-width="2" '
            'stroke-linecap="round"/>'
        )
        parts.append(f'<text x="{_RIGHT - 120 + 80 * number}" y="22" fill="{colour}">{name}</text>')
    return "\n".join([*parts, "</svg>\n"])


def _averaged(losses: Mapping[int, float]) -> np.ndarray:
    """(points, 2) steps and losses. Single steps are too many and too noisy to draw."""
    points = np.array(list(losses.items()))
    runs = np.array_split(points, min(len(points), _MOST_POINTS))
    return np.array([run.mean(axis=0) for run in runs])


def _ticks(low: float, high: float) -> np.ndarray:
    """Round numbers that enclose the range."""
    rough = (high - low) / 5 or 1.0
    gaps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    gap = gaps[gaps >= rough][0]
    first = np.floor(low / gap)
    return gap * np.arange(first, max(np.ceil(high / gap), first + 1) + 1)
