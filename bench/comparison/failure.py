"""The one error that bench/compare reports without a traceback."""


class Failure(Exception):
    """Says what went wrong and, where it can, what to do."""
