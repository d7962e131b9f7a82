"""Horovod's exceptions, and which of them each failure of the library becomes."""


class HorovodInternalError(RuntimeError):
    """A collective operation has failed."""


class AbortedError(HorovodInternalError):
    """A peer has died or left. An elastic job recovers from it."""


class UsageError(HorovodInternalError):
    """The program's own mistake, such as ranks that disagree about a shape. It is never retried."""


class HostsUpdatedInterrupt(RuntimeError):
    """Workers are joining or leaving."""

    def __init__(self, skip_sync: bool = False) -> None:
        super().__init__(skip_sync)
        self.skip_sync = skip_sync


class HorovodVersionMismatchError(ImportError):
    """Never raised, since nothing is compiled against a framework. It is here for programs that catch it."""

    def __init__(self, name: str, version: str, installed_version: str) -> None:
        super().__init__(f"built for {name} {version}, but {installed_version} is installed", name=name)
        self.version = version
        self.installed_version = installed_version


# By roundel_status.
_ERRORS: dict[int, type[Exception]] = {1: ValueError, 2: UsageError, 3: AbortedError, 4: NotImplementedError}
_DISMISSED = 9
# A framework that has a class for a full GPU puts it here.
gpu_memory_error: type[Exception] = MemoryError


def error_for(status: int, message: bytes, lacks_gpu_memory: bool) -> BaseException:
    if status == _DISMISSED:
        return SystemExit(0)
    kind = gpu_memory_error if lacks_gpu_memory else _ERRORS.get(status, HorovodInternalError)
    return kind(message.decode(errors="replace"))
