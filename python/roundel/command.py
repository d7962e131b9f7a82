"""The commands `roundel` and `horovodrun`: each becomes the program in this package."""

import os
import signal
import sys

PROGRAM = os.path.join(os.path.dirname(__file__), "bin", "roundel")


def main() -> None:
    # Python ignores these, and a program that it becomes would too.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # For `roundel run train.py`, also in an environment that is not activated.
    os.environ["ROUNDEL_PYTHON"] = sys.executable
    os.execv(PROGRAM, sys.argv)
