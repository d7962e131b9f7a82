"""A strategy for Lightning 2. Importing this module makes `Trainer(strategy="horovod")` work."""

import contextlib
import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

import roundel.torch as hvd
from roundel.torch.buckets import Terms
from roundel.torch.optimizer import parameters_of
from roundel.torch.reducer import Reducer

# The same code is published under two names, whose classes do not mix.
if (
    TYPE_CHECKING
    or "lightning.pytorch" in sys.modules
    or ("pytorch_lightning" not in sys.modules and find_spec("lightning"))
):
    import lightning.pytorch as pl
    from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
else:
    import pytorch_lightning as pl
    from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment

__all__ = ["HorovodStrategy"]

_OPS = {
    "mean": hvd.Average,
    "avg": hvd.Average,
    "sum": hvd.Sum,
    "min": hvd.Min,
    "max": hvd.Max,
    "product": hvd.Product,
}


class _Environment(ClusterEnvironment):
    """The launcher has started the processes, and knows their ranks."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return os.environ.get("MASTER_ADDR", "127.0.0.1")

    @property
    def main_port(self) -> int:
        return int(os.environ.get("MASTER_PORT", "0"))

    @staticmethod
    def detect() -> bool:
        return "ROUNDEL_AGENT" in os.environ

    def world_size(self) -> int:
        return hvd.size()

    def global_rank(self) -> int:
        return hvd.rank()

    def local_rank(self) -> int:
        return hvd.local_rank()

    def node_rank(self) -> int:
        return int(os.environ.get("GROUP_RANK", "0"))

    def set_world_size(self, size: int) -> None:
        pass

    def set_global_rank(self, rank: int) -> None:
        pass


class HorovodStrategy(pl.strategies.ParallelStrategy):
    """Averages gradients over the job's workers, as DDP does. It leaves the learning rate as it is."""

    strategy_name = "horovod"
    is_distributed = True

    def __init__(self, *args: Any, compression: Any = hvd.Compression.none, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        hvd.init()
        self.cluster_environment = _Environment()
        pl.utilities.rank_zero_only.rank = hvd.rank()  # type: ignore[attr-defined]
        self._terms = Terms(compression=compression)
        self._reducers: list[tuple[Reducer, torch.optim.Optimizer]] = []

    @property
    def root_device(self) -> torch.device:
        assert self.parallel_devices
        device = self.parallel_devices[self.local_rank % len(self.parallel_devices)]
        # `devices=1` is how Horovod's users ask for one GPU in each worker.
        if (
            device.type == "cuda"
            and len(self.parallel_devices) == 1
            and torch.cuda.device_count() >= hvd.local_size() > 1
        ):
            return torch.device("cuda", self.local_rank)
        return device

    @property
    def distributed_sampler_kwargs(self) -> dict[str, Any]:
        return {"num_replicas": self.world_size, "rank": self.global_rank}

    def model_to_device(self) -> None:
        assert self.model is not None
        self.model.to(self.root_device)

    def setup(self, trainer: pl.Trainer) -> None:
        super().setup(trainer)
        assert self.lightning_module is not None
        hvd.broadcast_parameters(self.lightning_module.state_dict(), root_rank=0)
        names = {id(parameter): name for name, parameter in self.lightning_module.named_parameters()}
        for optimizer in self.optimizers if trainer.state.fn == "fit" else ():
            reducer = Reducer(parameters_of(optimizer), names, self._terms)
            reducer.passes_per_step = None
            self._reducers.append((reducer, optimizer))

    def teardown(self) -> None:
        self._reducers = []
        super().teardown()

    @contextlib.contextmanager
    def block_backward_sync(self) -> Iterator[None]:
        """Lightning accumulates gradients inside it, for as many batches as it likes."""
        self._pause(True)
        try:
            yield
        finally:
            self._pause(False)

    def post_backward(self, closure_loss: Tensor) -> None:
        for reducer, optimizer in self._reducers:
            parameters = parameters_of(optimizer)
            # toggle_optimizer() freezes all of the others' parameters.
            if not reducer.is_paused and any(parameter.requires_grad for parameter in parameters):
                reducer.synchronize(parameters, fills_unused=False)

    def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        name = "sum" if reduce_op is None else str(getattr(reduce_op, "name", reduce_op)).lower()
        if name not in _OPS:
            raise ValueError(f"{reduce_op!r} is no way to reduce across ranks; use one of {', '.join(_OPS)}")
        if not isinstance(tensor, Tensor):
            return tensor
        is_whole = _OPS[name] == hvd.Average and not tensor.is_floating_point()
        return hvd.allreduce(
            tensor.float() if is_whole else tensor, op=_OPS[name], process_set=_process_set(group)
        )

    def all_gather(self, tensor: Tensor, group: Any = None, sync_grads: bool = False) -> Tensor:
        members = _process_set(group)
        gathered = hvd.allgather(
            (tensor if sync_grads else tensor.detach()).unsqueeze(0), process_set=members
        )
        # Lightning's gradient is the sum over the ranks, where Horovod's is their mean.
        if gathered.requires_grad:
            gathered.register_hook(lambda gradient: gradient * len(gradient))
        return gathered

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        return hvd.broadcast_object(obj, root_rank=src)

    def barrier(self, name: str | None = None) -> None:
        hvd.barrier()

    def _pause(self, is_paused: bool) -> None:
        for reducer, _ in self._reducers:
            reducer.is_paused = is_paused


def _process_set(group: Any) -> hvd.ProcessSet:
    if isinstance(group, hvd.ProcessSet):
        return group
    if group is None or group is torch.distributed.group.WORLD:
        return hvd.global_process_set
    raise ValueError(f"a group must be a ProcessSet of Roundel's, not a {type(group).__name__}")


pl.strategies.StrategyRegistry.register("horovod", HorovodStrategy, "Roundel's collectives", override=True)
