"""The methods that PyTorch calls on a back end, whichever class it takes for one."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeAlias

from torch import Tensor

from roundel.distributed import collectives
from roundel.distributed.communicator import Communicator, Submit, milliseconds
from roundel.distributed.monitored_barrier import monitored_barrier
from roundel.distributed.registration import NAME
from roundel.distributed.work import Work

Tensors: TypeAlias = list[Tensor]


def _only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(
            f"an operation takes one tensor from each rank, not {len(items)}; use a worker for each GPU"
        )
    return items[0]


class Methods:
    """A blocking collective runs on the caller's thread, and returns no work, as NCCL's do."""

    group: Communicator

    def _submit(self, opts: Any, outputs: list[Any], submit: Submit, *arguments: Any) -> Work | None:
        if opts.asyncOp:
            return self.group.start(outputs, submit, *arguments)
        self.group.run(submit, *arguments)
        return None

    def allreduce(self, tensors: Tensors, opts: Any) -> Work | None:
        if _only(tensors).is_sparse:
            return self.allreduce_sparse(tensors, opts)
        return self._submit(opts, tensors, collectives.allreduce, tensors, opts.reduceOp)

    def allreduce_sparse(self, tensors: Tensors, opts: Any) -> Work | None:
        return self._submit(opts, tensors, collectives.allreduce_sparse, _only(tensors), opts.reduceOp)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work | None:
        return self._submit(opts, tensors, collectives.allreduce, tensors, opts.reduceOp)

    def reduce(self, tensors: Tensors, opts: Any) -> Work | None:
        return self._submit(opts, tensors, collectives.reduce, _only(tensors), opts.rootRank, opts.reduceOp)

    def broadcast(self, tensors: Tensors, opts: Any) -> Work | None:
        return self._submit(opts, tensors, collectives.broadcast, _only(tensors), opts.rootRank)

    def allgather(self, lists: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        outputs = [each for outputs in lists for each in outputs]
        return self._submit(opts, outputs, collectives.allgather_list, lists, inputs)

    def allgather_coalesced(self, by_rank: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        return Methods.allgather(self, [list(each) for each in zip(*by_rank, strict=True)], inputs, opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any) -> Work | None:
        return self._submit(opts, [output], collectives.allgather, [output], [tensor])

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        return self._submit(opts, outputs, collectives.allgather, outputs, inputs)

    def gather(self, lists: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        outputs = lists[0] if lists else []
        return self._submit(opts, outputs, collectives.gather, outputs, _only(inputs), opts.rootRank)

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any) -> Work | None:
        return self._submit(opts, [output], collectives.gather, output, tensor, opts.rootRank)

    def scatter(self, outputs: Tensors, lists: list[Tensors], opts: Any) -> Work | None:
        inputs = lists[0] if lists else []
        return self._submit(opts, outputs, collectives.scatter, _only(outputs), inputs, opts.rootRank)

    def reduce_scatter(self, outputs: Tensors, lists: list[Tensors], opts: Any) -> Work | None:
        return self._submit(opts, outputs, collectives.reduce_scatter_list, outputs, lists, opts.reduceOp)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any) -> Work | None:
        return self._submit(opts, [output], collectives.reduce_scatter, [output], [tensor], opts.reduceOp)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        return self._submit(opts, outputs, collectives.reduce_scatter, outputs, inputs, opts.reduceOp)

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, received: list[int], sent: list[int], opts: Any
    ) -> Work | None:
        return self._submit(opts, [output], collectives.alltoall, output, tensor, received, sent)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        return self._submit(opts, outputs, collectives.alltoall_list, outputs, inputs)

    def barrier(self, opts: Any) -> Work | None:
        timeout = milliseconds(opts.timeout) if opts.timeout > timedelta() else None
        return self._submit(opts, [], collectives.barrier, timeout)

    def _transfer(self, submit: Submit, tensors: Tensors, peer: int | None, tag: int) -> Work:
        work = self.group.start(tensors, submit, _only(tensors), peer, tag, None)
        work.ranks = self.group.ranks
        return work

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._transfer(collectives.send, tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._transfer(collectives.recv, tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._transfer(collectives.recv, tensors, None, tag)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """PyTorch passes a timeout, or options that hold one. A negative one stands for the group's."""
        timeout = getattr(timeout, "timeout", timeout)
        if timeout is None or timeout < timedelta(0):
            timeout = timedelta(milliseconds=self.group.native.timeout_ms)
        monitored_barrier(self.group, timeout, wait_all_ranks)

    def start_coalescing(self) -> None:
        """Nothing needs it, since no send or receive holds up another. It only collects their work."""
        self.group.batch = []

    def end_coalescing(self) -> Work:
        batch, self.group.batch = self.group.batch or [], None
        return Work.of_all(batch)

    def set_timeout(self, timeout: timedelta) -> None:
        self.group.native.timeout_ms = milliseconds(timeout)

    def abort(self) -> None:
        self.group.context.abort(b"it aborted a process group")
        self.group.destroy()

    def shutdown(self) -> None:
        self.group.destroy()

    def getBackendName(self) -> str:
        return NAME

    name = getBackendName

    def _get_sequence_number_for_group(self) -> int:
        return self.group.sequence

    def _set_sequence_number_for_group(self) -> None:
        """Every rank counts from 0."""
