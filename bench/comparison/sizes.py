"""Sizes in bytes, as people write them."""

import re

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_UNITS = {"GiB": GIB, "MiB": MIB, "KiB": KIB, "B": 1}


def parse_size(text: str) -> int:
    match = re.fullmatch(r"\s*([0-9]+) *(GiB|MiB|KiB|B)?\s*", text)
    if not match:
        raise ValueError(f"'{text}' is not a size; write it as in 8, 64KiB or 16MiB")
    size = int(match[1]) * _UNITS[match[2] or "B"]
    if size % 4 or not 0 < size <= 4 * GIB:
        raise ValueError(f"'{text}' must be a multiple of 4 B (one float32), from 4 B to 4 GiB")
    return size


def format_size(size: int) -> str:
    return next(f"{size // factor} {unit}" for unit, factor in _UNITS.items() if size % factor == 0)
