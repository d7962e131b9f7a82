"""That of roundel.keras."""

from roundel.keras.elastic import *  # noqa: F403
