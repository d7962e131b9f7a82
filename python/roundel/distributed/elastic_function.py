"""The decorator that calls a torch.distributed program again after each change of the workers."""

import contextlib
import functools
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, ParamSpec, TypeVar, overload

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

from roundel.common import basics, session, training
from roundel.common.completer import COMPLETER
from roundel.common.exceptions import UsageError
from roundel.common.objects import allgather_object
from roundel.distributed import communicator, default_group, generators, state
from roundel.distributed.foreign_group import ForeignGroup
from roundel.distributed.leftovers import Leftovers
from roundel.distributed.registration import NAME
from roundel.distributed.state import Interrupt, Run
from roundel.distributed.warm_up import warmed_up

P = ParamSpec("P")
R = TypeVar("R")

_finished_functions = 0
# The default group that the last of those has left to the program.
_left_group: object = None


@overload
def elastic(function: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def elastic(
    *, backend: str = NAME, reproducible: bool = True
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def elastic(function: Any = None, /, *, backend: str = NAME, reproducible: bool = True) -> Any:
    """Calls the function with the default group ready, and again after each change of the workers.

    `backend` may also be PyTorch's own "gloo" or "nccl". With `reproducible`, Roundel's adds in the order of
    the ranks, whichever hosts they are on. A worker that the job no longer needs gets SystemExit(0).
    """
    if backend not in (NAME, "gloo", "nccl"):
        raise ValueError(f"backend must be 'roundel', 'gloo' or 'nccl', not {backend!r}")
    if function is None:
        return functools.partial(elastic, backend=backend, reproducible=reproducible)
    if not callable(function):
        raise TypeError(f"@rd.elastic takes only keywords, as in @rd.elastic(backend={function!r})")

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        return _Loop(function, backend, reproducible).run(args, kwargs)

    return run


class _StaleGroup:
    """In place of a group of the library, whose id may be another group's by now."""

    def __getattr__(self, _name: str) -> NoReturn:
        raise UsageError(
            "this process group belongs to an earlier call of the elastic function; make groups, meshes and "
            "wrappers anew in each call"
        )


class _Loop:
    def __init__(self, function: Callable[..., Any], backend: str, reproducible: bool) -> None:
        self._function = function
        self._foreign = None if backend == NAME else ForeignGroup(backend)
        self._is_reproducible = reproducible

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        global _finished_functions, _left_group
        if state.current is not None:
            raise RuntimeError(
                "an elastic function has called another; leave @rd.elastic on the outer one alone"
            )
        if dist.is_initialized() and dist.group.WORLD is not _left_group and not default_group.is_own():
            raise RuntimeError(
                "@rd.elastic makes the default group anew for each call; leave out init_process_group, and "
                "make meshes and wrappers inside the function"
            )
        _left_group = None
        _close_groups()
        with self._running() as run, training.reported():
            first_generators = generators.save()
            while True:
                # Whatever it raises is final.
                run.adapter.native.join()
                run.adapter.forget_all()
                run.watch_commit()
                generators.restore(first_generators)
                if outcome := self._call(run, args, kwargs):
                    _finished_functions += 1
                    return outcome[0]
                # First, since the check waits for the GPU.
                if self._foreign:
                    self._foreign.abort()
                run.check_commit()
                run.state, run.must_leave = None, False
                _close_groups()
                # A step that was cut short has kernels on side streams, whose memory a new model would get.
                _await_gpus()
                run.leftovers.clear()

    @contextlib.contextmanager
    def _running(self) -> Iterator[Run]:
        global _left_group
        with contextlib.ExitStack() as stack:
            is_elastic = bool(os.environ.get("ROUNDEL_ROLE"))
            if is_elastic:
                stack.enter_context(warmed_up())
            basics.init()
            communicator.reproducible = self._is_reproducible
            leftovers = stack.enter_context(contextlib.closing(Leftovers(self._function)))
            leftovers.may_recover = is_elastic
            run = state.current = Run(_finished_functions, leftovers)
            stack.enter_context(register_optimizer_step_pre_hook(run.before_optimizer_step))
            try:
                yield run
            finally:
                state.current, _left_group = None, dist.group.WORLD
                run.close()

    def _call(self, run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any] | None:
        """Returns the result, or None if the function must be called again."""
        context = session.for_operation()
        try:
            with contextlib.ExitStack() as stack:
                _require_same_function(run.phase)
                _publish_ranks()
                run.leftovers.enter(context.rank(), context.size())
                if self._foreign:
                    stack.enter_context(self._foreign.opened())
                else:
                    default_group.ensure()
                result = self._function(*args, **kwargs)
                if run.must_leave or run.failure:
                    raise Interrupt
                # No rank may take its shards away while another has yet to recover.
                _await_gpus()
                context.synchronize()
                context.barrier(0)
                return (result,)
        except (Interrupt, Exception) as error:
            if run.failure is error:
                raise
            if run.failure:
                raise run.failure from None
            if context.is_elastic() and (run.must_leave or self._is_loss(error)):
                _drop_frames(error)
                return None
            if isinstance(error, Interrupt) and context.is_aborted():
                # Only a static job gets here. The operation fails with the cause.
                context.barrier(0)
            if isinstance(error, ValueError) and "default process group twice" in str(error):
                raise RuntimeError(
                    "@rd.elastic has made the default group; leave out init_process_group"
                ) from error
            raise

    def _is_loss(self, error: BaseException) -> bool:
        """PyTorch wraps a failed collective's error in many ways, so its class says little."""
        if self._foreign:
            self._foreign.end_generation_for(error)
        return bool(session.for_operation().is_aborted())


def _require_same_function(phase: int) -> None:
    """Otherwise the ranks could wait for each other in different collectives."""
    furthest = max(allgather_object(phase, "roundel.phase"))
    if phase < furthest:
        raise RuntimeError(
            f"this worker has come to the program's elastic function number {phase + 1}, but the job that it "
            f"joins is in number {furthest + 1}; run all phases in one, and keep the phase in the state"
        )


def _close_groups() -> None:
    stale = list(communicator.live.values())
    if session.context is not None and session.context.is_aborted():
        COMPLETER.drain()
    session.end_generation()
    if dist.is_initialized():
        dist.destroy_process_group()
    for each in stale:
        each.destroy()
        vars(each)["native"] = _StaleGroup()
    # Each init_process_group wraps it once more, to put the rank before each line.
    if getattr(sys.excepthook, "__name__", "") == "_distributed_excepthook":
        sys.excepthook = inspect.getclosurevars(sys.excepthook).nonlocals.get("old_hook", sys.excepthook)


def _await_gpus() -> None:
    for gpu in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
        if torch._C._cuda_hasPrimaryContext(gpu):
            torch.cuda.synchronize(gpu)


def _drop_frames(error: BaseException | None) -> None:
    """A future or a logger may still have the error, and through its traceback the old model."""
    if error is not None and error.__traceback__ is not None:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__ = None
        _drop_frames(error.__cause__)
        _drop_frames(error.__context__)


def _publish_ranks() -> None:
    """Keeps torchrun's variables true, from which trainers take their rank."""
    basics.publish_ranks()
    if session.for_question().is_elastic():
        rank, size = str(basics.rank()), str(basics.size())
        os.environ.update(RANK=rank, ROLE_RANK=rank, WORLD_SIZE=size, ROLE_WORLD_SIZE=size)
        os.environ["LOCAL_WORLD_SIZE"] = str(basics.local_size())
