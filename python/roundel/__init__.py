"""Distributed training that survives the loss of hosts. Import `roundel.torch` or `roundel.numpy`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from roundel.runner import run

    __version__: str

__all__ = ["__version__", "run"]


# Late, so that the `roundel` command starts without them.
def __getattr__(name: str) -> Any:
    if name == "run":
        from roundel.runner import run

        return run
    if name == "__version__":
        from roundel._native import VERSION

        return VERSION
    raise AttributeError(f"module 'roundel' has no attribute {name!r}")
