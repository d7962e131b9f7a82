"""Ratios and times against size, as an SVG of two panels."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from comparison import svg
from comparison.libraries import MPICH, OPEN_MPI, PASSIVE, ROUNDEL
from comparison.saved_rows import SavedRow
from comparison.sizes import GIB, KIB, MIB, format_size

Curve = Sequence[tuple[int, float]]  # Bytes and a value.

_HEIGHT, _TOP, _BOTTOM = 330, 62, 270
_LEFTS, _PANEL_WIDTH = (56, 414), 278
_COLOURS = (svg.BLUE, svg.VERMILION, svg.GREEN, svg.PURPLE, "#000")
_LIBRARIES = (ROUNDEL, OPEN_MPI, MPICH, PASSIVE)
_SIZE_TICKS = (8, KIB, 64 * KIB, MIB, 16 * MIB)
_WIDE_SIZE_TICKS = (8, KIB, MIB, GIB)
_RATIO_TICKS = (0.001, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 5, 10, 20, 50, 100, 1000, 10000)
_TIME_TICKS = tuple(10.0**power for power in range(-8, 3))
_HOW = {False: "back to back", True: "input rewritten"}


@dataclass(frozen=True)
class _Panel:
    heading: str
    curves: Mapping[str, Curve]
    ticks: Sequence[float]  # From the bottom to the top.
    format_tick: Callable[[float], str]
    target: Curve = ()


def _ticks_around(values: Sequence[float], choices: Sequence[float]) -> list[float]:
    least = max((tick for tick in choices if tick < min(values)), default=choices[0])
    most = min((tick for tick in choices if tick > max(values)), default=choices[-1])
    ticks = [least, most]
    room = math.log(most / least) / 14  # For a label.
    for tick in sorted(choices, key=lambda tick: (tick != 1, tick % 1 != 0, tick % 0.5 != 0)):
        if least < tick < most and all(abs(math.log(tick / other)) > room for other in ticks):
            ticks.append(tick)
    return sorted(ticks)


def _ratio_panel(
    heading: str, rows: Sequence[SavedRow], name: Callable[[SavedRow], str], scale: Sequence[SavedRow]
) -> _Panel:
    names = dict.fromkeys(map(name, rows))
    return _Panel(
        heading,
        {each: [(row.size, row.ratio) for row in rows if name(row) == each] for each in names},
        _ticks_around([value for row in scale for value in (row.ratio, row.target or 1)], _RATIO_TICKS),
        lambda ratio: f"{ratio:g}x",
        sorted({(row.size, row.target) for row in rows if row.target}),
    )


def _format_seconds(seconds: float) -> str:
    factor, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * factor:g} {unit}"


def _time_panel(heading: str, rows: Sequence[SavedRow]) -> _Panel:
    curves = {
        library.title: [(row.size, row.seconds[library.name]) for row in rows]
        for library in _LIBRARIES
        if library.name in rows[0].seconds
    }
    times = [seconds for row in rows for seconds in row.seconds.values()]
    return _Panel(heading, curves, _ticks_around(times, _TIME_TICKS), _format_seconds)


def _legend(entries: Mapping[str, str], left: float) -> list[str]:
    parts = []
    for name, colour in entries.items():
        parts.append(
            svg.line([(left, _HEIGHT - 20), (left + 14, _HEIGHT - 20)], colour, dashed=colour == svg.GREY)
        )
        parts.append(svg.text(left + 18, _HEIGHT - 16, name, 'font-size="12"'))
        left += 34 + 6.6 * len(name)
    return parts


def _draw_panel(panel: _Panel, left: float, colours: Mapping[str, str]) -> list[str]:
    sizes = [size for curve in panel.curves.values() for size, _ in curve]
    least, most = min(sizes) / 1.5, max(sizes) * 1.5

    def x(size: float) -> float:
        return left + _PANEL_WIDTH * math.log(size / least, most / least)

    def y(value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * math.log(value / panel.ticks[0], panel.ticks[-1] / panel.ticks[0])

    parts = [svg.text(left, _TOP - 12, panel.heading)]
    for tick in panel.ticks:
        parts.append(f'<path d="M{left} {y(tick):.0f}h{_PANEL_WIDTH}" stroke="#ddd"/>')
        parts.append(
            svg.text(left - 6, y(tick) + 4, panel.format_tick(tick), 'font-size="11" text-anchor="end"')
        )
    size_ticks = _WIDE_SIZE_TICKS if most > GIB else _SIZE_TICKS
    for size in (size for size in size_ticks if least < size < most):
        parts.append(f'<path d="M{x(size):.0f} {_TOP}V{_BOTTOM + 4}" stroke="#ddd"/>')
        parts.append(
            svg.text(x(size), _BOTTOM + 18, format_size(size), 'font-size="11" text-anchor="middle"')
        )
    # In steps, each around its size.
    steps = [(x(size * side), y(target)) for size, target in panel.target for side in (1 / 1.5, 1.5)]
    parts.append(svg.line(steps, svg.GREY, dashed=True))
    for name, curve in reversed(list(panel.curves.items())):
        points = [(x(size), y(value)) for size, value in curve]
        parts.append(svg.line(points, colours[name]))
        parts += [
            f'<circle cx="{cx:.1f}" cy="{cy:.1f}" r="2.5" fill="{colours[name]}"/>' for cx, cy in points
        ]
    return parts


def _draw(title: str, panels: Sequence[_Panel], colours: Mapping[str, str]) -> str:
    parts = [
        part
        for panel, left in zip(panels, _LEFTS, strict=False)
        for part in _draw_panel(panel, left, colours)
    ]
    legend = _legend({**colours, "target": svg.GREY}, _LEFTS[0])
    return svg.figure(title, _LEFTS[0], _HEIGHT, [*parts, *legend])


def draw_ratios(title: str, rows: Sequence[SavedRow]) -> str:
    """Back to back and rewritten, on one scale."""
    panels = [
        _ratio_panel(f"Ratio to the better MPI, {how}", some, lambda row: row.operation, rows)
        for rewritten, how in _HOW.items()
        if (some := [row for row in rows if row.rewritten == rewritten])
    ]
    return _draw(
        title, panels, dict(zip(dict.fromkeys(row.operation for row in rows), _COLOURS, strict=False))
    )


def draw_times(title: str, rows: Sequence[SavedRow]) -> str:
    """Each library's time and the ratio, for a case of one operation: rewritten, if it has that form."""
    rows = [row for row in rows if row.rewritten] or rows
    times = _time_panel(f"Time of a call, {_HOW[rows[0].rewritten]}", rows)
    ratios = _ratio_panel("Ratio to the better MPI", rows, lambda _: ROUNDEL.title, rows)
    return _draw(title, [times, ratios], dict(zip(times.curves, _COLOURS, strict=False)))


def draw_simulation(of_bound: Mapping[str, Curve], most_of_bound: float, delayed: Mapping[str, Curve]) -> str:
    """The simulator's times over their bound for each layout, and its prediction beside a measurement."""
    ratios, times = (
        [value for curve in curves.values() for _, value in curve] for curves in (of_bound, delayed)
    )
    sizes = [size for curve in of_bound.values() for size, _ in curve]
    target = [(min(sizes), most_of_bound), (max(sizes), most_of_bound)]
    ratio_ticks = _ticks_around([*ratios, most_of_bound], _RATIO_TICKS)
    panels = [
        _Panel("Time over the bound; lower is better", of_bound, ratio_ticks, "{:g}x".format, target),
        _Panel("16 hosts that are 1 ms apart", delayed, _ticks_around(times, _TIME_TICKS), _format_seconds),
    ]
    return _draw(
        "Allreduce in the simulator", panels, dict(zip([*of_bound, *delayed], _COLOURS, strict=True))
    )
