"""Those of roundel.keras."""

from roundel.keras.callbacks import *  # noqa: F403
