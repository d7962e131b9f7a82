"""Steps over time, as an SVG."""

import argparse
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

Curve = Sequence[Sequence[float]]  # Seconds and steps.

_CASE = "kills"
_WIDTH, _HEIGHT = 720, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 545, 44, 296
_LINE_HEIGHT = 17
# The label and the colour of each. The colours are Okabe and Ito's, which the colour-blind can tell apart.
_STYLES = {
    "undisturbed": ("Roundel, no kills", "#666"),
    "roundel": ("Roundel", "#0072b2"),
    "torchft": ("torchft", "#009e73"),
    "torchrun": ("torchrun", "#d55e00"),
}


def _ticks(most: float) -> range:
    power = 10 ** max(math.floor(math.log10(most / 6)), 0)
    return range(0, int(most) + 1, next(each * power for each in (1, 2, 5, 10) if most <= 6 * each * power))


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{words}</text>'


def draw(curves: Mapping[str, Curve], kills: int) -> str:
    seconds, undisturbed = curves["undisturbed"][-1]
    most = max(steps for curve in curves.values() for _, steps in curve)

    def x(time: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * time / seconds

    def y(steps: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * steps / most

    title = f"Training steps kept, with a worker killed every {seconds / kills:.0f} s"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="13" fill="#333">',
        f"<title>{title}</title>",
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#fff"/>',
        _text(_LEFT, 24, title, 'font-size="15" font-weight="bold"'),
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, "seconds", 'text-anchor="middle"'),
    ]
    for steps in _ticks(most):
        parts.append(f'<path d="M{_LEFT} {y(steps):.0f}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(_text(_LEFT - 8, y(steps) + 4, f"{steps:,}", 'text-anchor="end"'))
    parts += [_text(x(time), _BOTTOM + 18, str(time), 'text-anchor="middle"') for time in _ticks(seconds)]
    label_y = 0.0
    for name, curve in sorted(curves.items(), key=lambda item: -item[1][-1][1]):
        label, colour = _STYLES[name]
        points = " ".join(f"{x(time):.1f},{y(steps):.1f}" for time, steps in curve)
        dashes = ' stroke-dasharray="5 4"' if name == "undisturbed" else ""
        parts.append(f'<polyline fill="none" stroke="{colour}" stroke-width="2"{dashes} points="{points}"/>')
        label_y = max(y(curve[-1][1]) + 4, label_y + _LINE_HEIGHT)
        share = f"{label}: {math.floor(100 * curve[-1][1] / undisturbed)}%"
        parts.append(_text(_RIGHT + 8, label_y, share, f'fill="{colour}"'))
    return "\n".join([*parts, "</svg>\n"])


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="bench/plot", description=f"Draws the first round of bench/compare's case `{_CASE}`."
    )
    parser.add_argument("results", type=Path, help=f"from bench/compare --cases {_CASE} --json FILE")
    parser.add_argument("svg", type=Path)
    options = parser.parse_args(arguments)
    try:
        cases = {case["name"]: case for case in json.loads(options.results.read_text())["cases"]}
        series = {one["library"]: one for one in cases[_CASE]["series"] if one["progress"][0]}
        curves = {name: one["progress"][0] for name, one in series.items()}
        options.svg.write_text(draw(curves, series["roundel"]["readings"]["kills"][0]))
    except OSError as error:
        parser.error(str(error))
    except (KeyError, TypeError, ValueError):
        parser.error(f"{options.results} is not from bench/compare --cases {_CASE} --json FILE")
    return 0
