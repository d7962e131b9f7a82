"""The fixtures of the system tests."""

from harness.fixtures import *  # noqa: F403
