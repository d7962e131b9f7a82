"""Steps over time, as an SVG."""

import math
from collections.abc import Mapping, Sequence

from comparison import svg

Curve = Sequence[Sequence[float]]  # Seconds and steps.

_HEIGHT = 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 545, 44, 296
_LINE_HEIGHT = 17
# The label and the colour of each.
_STYLES = {
    "undisturbed": ("Roundel, no kills", svg.GREY),
    "roundel": ("Roundel", svg.BLUE),
    "torchft": ("torchft", svg.GREEN),
    "torchrun": ("torchrun", svg.VERMILION),
}


def _ticks(most: float) -> range:
    power = 10 ** max(math.floor(math.log10(most / 6)), 0)
    return range(0, int(most) + 1, next(each * power for each in (1, 2, 5, 10) if most <= 6 * each * power))


def draw_steps(curves: Mapping[str, Curve], kills: int) -> str:
    seconds, undisturbed = curves["undisturbed"][-1]
    most = max(steps for curve in curves.values() for _, steps in curve)

    def x(time: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * time / seconds

    def y(steps: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * steps / most

    title = f"Training steps kept, with a worker killed every {seconds / kills:.0f} s"
    parts = [svg.text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, "seconds", 'text-anchor="middle"')]
    for steps in _ticks(most):
        parts.append(f'<path d="M{_LEFT} {y(steps):.0f}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(svg.text(_LEFT - 8, y(steps) + 4, f"{steps:,}", 'text-anchor="end"'))
    parts += [svg.text(x(time), _BOTTOM + 18, str(time), 'text-anchor="middle"') for time in _ticks(seconds)]
    label_y = 0.0
    for name, curve in sorted(curves.items(), key=lambda item: -item[1][-1][1]):
        label, colour = _STYLES[name]
        points = [(x(time), y(steps)) for time, steps in curve]
        parts.append(svg.line(points, colour, dashed=name == "undisturbed"))
        label_y = max(y(curve[-1][1]) + 4, label_y + _LINE_HEIGHT)
        share = f"{label}: {math.floor(100 * curve[-1][1] / undisturbed)}%"
        parts.append(svg.text(_RIGHT + 8, label_y, share, f'fill="{colour}"'))
    return svg.figure(title, _LEFT, _HEIGHT, parts)
