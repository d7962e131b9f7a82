"""Some ranks that run operations among themselves."""

import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from roundel.common import other_launchers, session
from roundel.common.exceptions import UsageError

__all__ = ["ProcessSet", "add_process_set", "global_process_set", "remove_process_set"]


class ProcessSet:
    """It is registered by `init` or `add_process_set`, and has no id until then."""

    def __init__(self, ranks_or_comm: Iterable[int] | Any) -> None:
        self.process_set_id: int | None = None
        self.mpi_comm = ranks_or_comm if hasattr(ranks_or_comm, "Get_size") else None
        self.ranks: list[int] | None = None
        self._asked_for: list[int] | None = None  # The ranks, before a change of the workers renumbered them.
        if self.mpi_comm is None:
            try:
                self.ranks = sorted(map(operator.index, ranks_or_comm))
            except TypeError:
                raise ValueError(f"a process set takes a list of ranks, not {ranks_or_comm!r}") from None

    def size(self) -> int | None:
        return (
            None
            if self.process_set_id is None
            else session.for_question().process_set_size(self.process_set_id)
        )

    def rank(self) -> int | None:
        """This worker's position among `ranks`."""
        if self.process_set_id is None:
            return None
        position = session.for_question().process_set_rank(self.process_set_id)
        if position < 0:
            raise ValueError(f"rank {session.for_question().rank()} is not in {self}; ask included() first")
        return position

    def included(self) -> bool | None:
        if self.process_set_id is None:
            return None
        return session.for_question().process_set_rank(self.process_set_id) >= 0

    def __repr__(self) -> str:
        return (
            f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks}, mpi_comm={self.mpi_comm})"
        )


global_process_set = ProcessSet([])
global_process_set.process_set_id = 0
_registered: dict[int, ProcessSet] = {}
_from_init: set[int] = set()  # These return when their members have been replaced.


def id_of(process_set: ProcessSet) -> int:
    if process_set.process_set_id is None:
        raise _unregistered(process_set)
    return process_set.process_set_id


def _unregistered(process_set: ProcessSet) -> ValueError:
    return ValueError(
        f"{process_set} is not registered: it never was, has been removed, or has lost a member; pass it to "
        "add_process_set(), which an elastic function may do each time that it is called"
    )


def has_peers(process_set: ProcessSet) -> bool:
    """Whether this worker is in the set, in a job that has other workers or may get some."""
    context = session.context
    if context is None:
        return False
    number = id_of(process_set)
    if context.process_set_rank(number) >= 0:
        return context.size() > 1 or bool(context.is_elastic())
    if context.process_set_size(number) < 0:
        raise _unregistered(process_set)
    return False


def ranks_of(process_set: ProcessSet) -> list[int]:
    if process_set.ranks is None:
        raise NotImplementedError(
            "a process set takes a list of ranks; a communicator can be given only to init, and under mpirun"
        )
    return process_set.ranks


def with_ranks_of_communicators(given: Sequence[ProcessSet]) -> list[ProcessSet]:
    """For init. Where ranks have different communicators in one place, each also registers the others'."""
    all_sets = []
    for process_set in given:
        if process_set.mpi_comm is None or not other_launchers.shares_job_with_mpi():
            all_sets.append(process_set)
            continue
        parts = other_launchers.distinct_ranks(process_set.mpi_comm)
        # A rank that a split has left out gets a set that does not include it.
        own = sorted(other_launchers.ranks_in_world(process_set.mpi_comm))
        process_set.ranks = own or parts[0]
        all_sets += [process_set if part == process_set.ranks else ProcessSet(part) for part in parts]
    return all_sets


def add_process_set(process_set: ProcessSet | Iterable[int]) -> ProcessSet:
    """Every rank calls this, member or not, in the same order."""
    if not isinstance(process_set, ProcessSet):
        process_set = ProcessSet(process_set)
    ranks, earlier = process_set._asked_for or ranks_of(process_set), process_set.process_set_id
    # An elastic function may add the same object each time, as its newcomers do for the first time.
    if earlier is not None and not session.for_question().is_elastic():
        raise ValueError(f"{process_set} is registered already")
    try:
        number = session.for_question().add_process_set(ranks)
    except UsageError as error:
        raise ValueError(str(error)) from None
    if earlier not in (None, number):
        remove_process_set(process_set)
    process_set.ranks = ranks
    _register(number, process_set)
    return process_set


def remove_process_set(process_set: ProcessSet) -> bool:
    """Every rank calls this too. Gives False for the global set, and for one that is not registered."""
    if not process_set.process_set_id:
        return False
    session.for_question().remove_process_set(process_set.process_set_id)
    _registered.pop(process_set.process_set_id, None)
    _from_init.discard(process_set.process_set_id)
    process_set.process_set_id = None
    return True


def _register(number: int, process_set: ProcessSet) -> None:
    process_set.process_set_id = number
    _registered[number] = process_set


def begin(process_sets: Sequence[ProcessSet]) -> None:
    """With those that init has made, or with none at the shutdown."""
    for process_set in _registered.values():
        process_set.process_set_id = None
    _registered.clear()
    _from_init.clear()
    _from_init.update(range(1, len(process_sets) + 1))
    for number, process_set in enumerate(process_sets, start=1):
        _register(number, process_set)
    global_process_set.ranks = [] if session.context is None else list(range(session.context.size()))


def own_ids() -> list[int]:
    return [number for number in _registered if session.for_question().process_set_rank(number) >= 0]


def renumber(ids_by_rank: Sequence[Collection[int]]) -> None:
    """In a new generation, given each rank's own_ids(). A set that has lost a member has no id."""
    for number, process_set in list(_registered.items()):
        ranks = [rank for rank, ids in enumerate(ids_by_rank) if number in ids]
        # The program may have added one from init anew while it was gone.
        has_other_id = process_set.process_set_id not in (None, number)
        if ranks and not has_other_id:
            process_set._asked_for = process_set._asked_for or process_set.ranks
            process_set.ranks, process_set.process_set_id = ranks, number
        elif not has_other_id:
            process_set.process_set_id = None
        if not ranks and number not in _from_init:
            del _registered[number]
    global_process_set.ranks = list(range(len(ids_by_rank)))
