"""The cases that are plotted against size, as one Markdown table."""

import itertools
from collections.abc import Mapping, Sequence

from comparison.libraries import PASSIVE, ROUNDEL
from comparison.saved_rows import SavedRow
from comparison.sizes import MIB, format_size
from comparison.table import format_ratio, format_seconds

_TIMED_SIZES = (8, MIB, 16 * MIB)


def _misses(rows: Sequence[SavedRow]) -> str:
    spans = []
    for missed, neighbours in itertools.groupby(rows, key=lambda row: row.missed):
        if missed:
            sizes = [format_size(row.size) for row in neighbours]
            spans.append(" to ".join(dict.fromkeys((sizes[0], sizes[-1]))))
    return f"; **misses {', '.join(spans)}**" if spans else ""


def _verdict(rows: Sequence[SavedRow]) -> str:
    if not rows:
        return ""
    ratios = [row.ratio for row in rows]
    words = f"{format_ratio(min(ratios))} to {format_ratio(max(ratios))}"
    if PASSIVE.name in rows[0].seconds:
        worst = max(row.seconds[ROUNDEL.name] / row.seconds[PASSIVE.name] for row in rows)
        words += f", and at most {worst:.2f}x the passive wait's time"
    unsure = sum(row.mixed for row in rows)
    return words + _misses(rows) + (f"; `mixed` at {unsure} of {len(rows)} sizes" if unsure else "")


def format_summary(cases: Mapping[str, Sequence[SavedRow]]) -> str:
    lines = [["Case", "Form", "Back to back", "Input rewritten", *map(format_size, _TIMED_SIZES)]]
    for name, rows in cases.items():
        for operation in dict.fromkeys(row.operation for row in rows):
            plain, rewritten = (
                [row for row in rows if (row.operation, row.rewritten) == (operation, how)]
                for how in (False, True)
            )
            times = {row.size: format_seconds(row.seconds[ROUNDEL.name]) for row in rewritten or plain}
            cells = [times.get(size, "").replace("us", "µs") for size in _TIMED_SIZES]
            lines.append([f"`{name}`", operation, _verdict(plain), _verdict(rewritten), *cells])
    head, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([head, "|---" * len(lines[0]) + "|", *body])
