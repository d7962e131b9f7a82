"""Checks of the arguments that the frameworks' adapters share."""

import numbers
import warnings
from collections.abc import Callable
from typing import Any

from roundel.common.basics import Average


def describe(value: object) -> str:
    """For a message that says what was given."""
    return f"the class {value.__name__}" if isinstance(value, type) else f"a {type(value).__name__}"


def either(name: str, value: Any, other_name: str, other: Any) -> Any:
    """The value of an argument that has two names."""
    if (value is None) == (other is None):
        raise TypeError(f"give exactly one of `{name}` and `{other_name}`, or give it by position")
    return other if value is None else value


def count_of(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a whole number of at least 1, not {value!r}")
    return int(value)


def check_passes(passes: int) -> None:
    if passes <= 0:
        raise ValueError(f"backward_passes_per_step must be at least 1, not {passes}")


def check_predivide(factor: float, op: int = Average) -> None:
    if factor != 1 and (op != Average or factor == 0):
        raise ValueError("gradient_predivide_factor needs op=Average, and must not be 0")


def read_groups(num_groups: int, groups: Any, is_parameter: Callable[[Any], bool] = lambda _: True) -> Any:
    if num_groups != 0:
        warnings.warn("`num_groups` is deprecated; use `groups`", DeprecationWarning, stacklevel=3)
        groups = num_groups if groups is None else groups
    if groups is None or (type(groups) is int and groups > 0):
        return groups
    if isinstance(groups, list) and all(isinstance(group, list) for group in groups):
        members = [member for group in groups for member in group]
        if all(map(is_parameter, members)) and len(set(map(id, members))) == len(members):
            return groups
    raise ValueError("groups must be a positive number, or a list of lists that have no parameter twice")
