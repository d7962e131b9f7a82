"""A pseudo-terminal to run a job at."""

import os
import select

from harness.waiting import wait_until


class Terminal:
    """Give the job `device`, a descriptor."""

    def __init__(self) -> None:
        self._keyboard, self.device = os.openpty()
        self._screen = b""

    def type(self, keys: str) -> None:
        os.write(self._keyboard, keys.encode())

    def screen(self) -> str:
        """All that has been shown, with plain newlines."""
        while select.select([self._keyboard], [], [], 0)[0]:
            self._screen += os.read(self._keyboard, 65536)
        return os.fsdecode(self._screen).replace("\r\n", "\n")

    def wait_for(self, text: str) -> str:
        wait_until(lambda: text in self.screen(), lambda: f"{text!r} in {self.screen()!r}")
        return self.screen()

    def close(self) -> None:
        os.close(self._keyboard)
        os.close(self.device)
