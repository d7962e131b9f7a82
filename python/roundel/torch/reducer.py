"""Reduces the gradients of one optimizer's parameters while backward runs."""

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from roundel.common import heap, session
from roundel.common.basics import Max
from roundel.common.drift import VotedCheck
from roundel.common.process_sets import global_process_set, has_peers, id_of
from roundel.common.shards import refuse_shard
from roundel.torch import mpi_ops, streams
from roundel.torch.buckets import Bucket, Terms, gradient_type, make_buckets
from roundel.torch.sparse import start_allreduce
from roundel.torch.tensors import TENSORS, fingerprints, step_collectives


class _Numbers:
    """By process set: how many reducers have had a number in this generation."""

    def __init__(self) -> None:
        self.taken: Counter[int] = Counter()
        session.dependants.add(self)

    def forget_generation(self) -> None:
        self.taken.clear()


_numbers = _Numbers()


@dataclass(frozen=True)
class _Plan:
    """What the ranks agree on in each step. A parameter goes by its id."""

    number: int  # 0 if no rank has buckets yet.
    is_outdated: bool
    trained: set[int]  # Some rank has a gradient, or could have had one.
    used: set[int]
    sparse: dict[int, int]  # With the number of sparse dimensions.
    were_sparse: set[int]
    drift_votes: list[int]


class Reducer:
    """The first step of a generation shows which gradients are sparse, and so overlaps nothing."""

    def __init__(self, parameters: Sequence[Tensor], names: Mapping[int, str], terms: Terms) -> None:
        self.passes_per_step: int | None = 1  # None for any number.
        self.is_paused = False
        self.is_synchronized = False
        self._names = names
        self._terms = terms
        self._hooks: dict[int, tuple[Tensor, RemovableHandle]] = {}
        self._passes: Counter[int] = Counter()
        self._number = 0
        self._is_outdated = False
        self._sparse: dict[int, int] = {}
        self._buckets: list[Bucket] = []
        self._bucket_of: dict[int, Bucket] = {}
        self._drift = VotedCheck(terms.process_set)
        self._trained: Sequence[Tensor] = ()  # In the latest reduction.
        self._watch(parameters)
        session.dependants.add(self)
        weakref.finalize(self, _remove_hooks, self._hooks)

    @property
    def is_active(self) -> bool:
        return has_peers(self._terms.process_set)

    @property
    def has_outstanding(self) -> bool:
        return self.passes_per_step in self._passes.values()

    @property
    def has_unreduced(self) -> bool:
        """Also before the step's last backward pass."""
        return bool(self._passes)

    def note_change(self) -> None:
        """The gradients have been changed in a way that leaves no trace on them."""
        self._is_outdated = self.has_unreduced

    def forget_step(self) -> None:
        self._passes.clear()
        self._is_outdated = False
        for bucket in self._buckets:
            bucket.empty()

    def forget_generation(self) -> None:
        # What a step that failed has left is no gradient, and a peer that is slow to notice may write to the
        # buckets.
        for parameter, _ in self._hooks.values() if session.context is not None else ():
            parameter.grad = None
        self._passes.clear()
        self._number, self._sparse, self._buckets, self._bucket_of = 0, {}, [], {}

    def synchronize(self, parameters: Sequence[Tensor], fills_unused: bool) -> None:
        """Leaves the reduced gradients in `.grad`. One that no rank has becomes zero, or else stays None."""
        session.for_operation()
        if parameters and parameters[0].is_cuda:
            streams.current(parameters[0].get_device())  # Also a lone worker's commits must know of it.
        if self.is_active:
            self._watch(parameters)
            try:
                with torch.no_grad():
                    self._reduce(parameters, fills_unused)
            finally:
                self.forget_step()
        self.is_synchronized = True

    def after_update(self) -> None:
        self._drift.after_update(functools.partial(self._fingerprints, self._trained))

    def check_for_drift(self, parameters: Sequence[Tensor]) -> None:
        """For steps that need no synchronize()."""
        votes = self._vote(self._drift.votes(), "whether to compare the weights")
        self._drift.count_votes(votes, functools.partial(self._fingerprints, parameters))

    def refuse_shard(self, parameter: Tensor) -> None:
        # Another set may hold the ranks of one shard.
        if self._terms.process_set is global_process_set:
            refuse_shard(parameter, self._names.get(id(parameter), "a parameter of the optimizer"))

    def _fingerprints(self, parameters: Sequence[Tensor]) -> list[tuple[str, int]]:
        return [
            (self._names.get(id(each), f"trained parameter {index}, of shape {list(each.shape)},"), number)
            for index, (each, number) in enumerate(zip(parameters, fingerprints(parameters), strict=True))
        ]

    def _vote(self, own: list[int], name: str) -> list[int]:
        votes = torch.tensor(own, dtype=torch.int32, device="cpu")
        return mpi_ops.allreduce_(votes, name=name, op=Max, process_set=self._terms.process_set).tolist()

    def _reduce(self, parameters: Sequence[Tensor], fills_unused: bool) -> None:
        self._give_all()
        plan = self._agree(parameters)
        self._trained = parameters = [each for each in parameters if id(each) in plan.trained]
        if self._number == 0:
            # A rank that has sat out the first steps in join() needs the buckets that the others have.
            set_id = id_of(self._terms.process_set)
            _numbers.taken[set_id] += plan.number == 0
            self._number = plan.number or _numbers.taken[set_id]
            self._lay_out(parameters, plan.were_sparse if plan.number else set(plan.sparse))
            self._give_all()
        if plan.is_outdated:
            self.forget_step()
            self._give_all()
        self._sparse = plan.sparse

        wanted = [each for each in parameters if fills_unused or id(each) in plan.used]
        apart = {
            id(each): self._start_apart(index, each)
            for index, each in enumerate(wanted)
            if self._is_apart(each)
        }
        for bucket in self._buckets:
            bucket.wait()
        for parameter in wanted:
            key = id(parameter)
            gradient = apart[key]() if key in apart else self._bucket_of[key].result(parameter)
            parameter.grad = (
                gradient.to_sparse(plan.sparse[key])
                if key in plan.sparse and not gradient.is_sparse
                else gradient
            )
        if self._bucket_of.keys() != {id(each) for each in parameters if not self._travels_sparse(each)}:
            self._lay_out(parameters, set(plan.sparse))
        self._drift.count_votes(plan.drift_votes, functools.partial(self._fingerprints, parameters))

    def _travels_sparse(self, parameter: Tensor) -> bool:
        return id(parameter) in self._sparse and not self._terms.sparse_as_dense

    def _is_apart(self, parameter: Tensor) -> bool:
        """Sparse, or new since the buckets were made."""
        return self._travels_sparse(parameter) or id(parameter) not in self._bucket_of

    def _start_apart(self, index: int, parameter: Tensor) -> Callable[[], Tensor]:
        name = f"optimizer {self._number}, gradient {index}"
        gradient = parameter.grad
        if self._travels_sparse(parameter):
            dimensions = self._sparse[id(parameter)]
            if gradient is None:
                indices = torch.empty((dimensions, 0), dtype=torch.int64, device=parameter.device)
                values = parameter.new_empty((0, *parameter.shape[dimensions:]))
                gradient = torch.sparse_coo_tensor(indices, values, parameter.shape, check_invariants=False)
            entries = gradient if gradient.is_sparse else gradient.to_sparse(dimensions)
            terms = self._terms
            return start_allreduce(step_collectives, entries, name, terms.op, terms.process_set).result
        dense = (
            torch.zeros_like(parameter, dtype=gradient_type(parameter))
            if gradient is None
            else gradient.to_dense()
        )
        return self._terms.start(dense, name).then(lambda _: dense).result

    def _agree(self, parameters: Sequence[Tensor]) -> _Plan:
        set_id = id_of(self._terms.process_set)
        gradients = [parameter.grad for parameter in parameters]
        has_changed = self._is_outdated or any(bucket.is_outdated() for bucket in self._buckets)
        drift_votes = self._drift.votes()
        own = [
            *drift_votes,
            *(self._number, _numbers.taken[set_id], has_changed),
            *(2 if each.grad is not None else each.requires_grad for each in parameters),
            *(
                gradient.sparse_dim() if gradient is not None and gradient.is_sparse else 0
                for gradient in gradients
            ),
            *(self._sparse.get(id(parameter), 0) for parameter in parameters),
        ]
        votes = self._vote(own, "gradients of the parameters that an optimizer trains")
        drift_votes = votes[: len(drift_votes)]
        number, _numbers.taken[set_id], is_outdated, *rest = votes[len(drift_votes) :]
        trained, now, before = (
            {
                id(parameter): value
                for parameter, value in zip(parameters, rest[part * len(parameters) :], strict=False)
                if value
            }
            for part in range(3)
        )
        used = {key for key, vote in trained.items() if vote == 2}
        return _Plan(number, bool(is_outdated), set(trained), used, before | now, set(before), drift_votes)

    def _lay_out(self, parameters: Sequence[Tensor], sparse: set[int]) -> None:
        dense = [each for each in parameters if id(each) not in sparse or self._terms.sparse_as_dense]
        heap.keep_freed(sum(each.nbytes for each in dense if each.is_cpu))
        self._buckets = make_buckets(dense, self._names, f"optimizer {self._number}", self._terms)
        self._bucket_of = {
            id(parameter): bucket for bucket in self._buckets for parameter in bucket.parameters
        }
        TENSORS.note_gpu_of(parameters)
        TENSORS.make_room()

    def _give_all(self) -> None:
        for bucket in self._buckets:
            bucket.give_all()

    def _watch(self, parameters: Sequence[Tensor]) -> None:
        # Weak, so that an optimizer which the program has dropped stops reducing.
        arrive = weakref.WeakMethod(self._arrive)

        def hook(parameter: Tensor) -> None:
            if method := arrive():
                method(parameter)

        for parameter in parameters:
            if parameter.requires_grad and id(parameter) not in self._hooks:
                self.refuse_shard(parameter)
                self._hooks[id(parameter)] = (parameter, parameter.register_post_accumulate_grad_hook(hook))

    def _arrive(self, parameter: Tensor) -> None:
        self.is_synchronized = False
        if self.is_paused or not self.is_active:
            return
        key = id(parameter)
        self._passes[key] += 1
        if self.passes_per_step is not None and self._passes[key] > self.passes_per_step:
            raise AssertionError(
                f"{self._names.get(key, 'a parameter')} got {self._passes[key]} gradients before step(); "
                "give DistributedOptimizer that number as backward_passes_per_step"
            )
        if self._passes[key] == (self.passes_per_step or 1) and key in self._bucket_of:
            self._bucket_of[key].give(parameter)


def _remove_hooks(hooks: Mapping[int, tuple[Tensor, RemovableHandle]]) -> None:
    for _, handle in hooks.values():
        handle.remove()
