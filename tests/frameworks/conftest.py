"""The fixtures of the system tests. `scripts/test frameworks` runs this folder."""

from harness.fixtures import *  # noqa: F403
