"""The strategy. Gradients go through Roundel's reducer, which unlike DDP's follows changes to the model."""

import contextlib
import functools
import importlib
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

import roundel.torch as hvd
from roundel.distributed import default_group
from roundel.lightning import broadcast, registration
from roundel.lightning.batch_norm import BatchNormSync
from roundel.lightning.environment import Environment
from roundel.lightning.gradients import Gradients
from roundel.lightning.sigterm import SigtermVote
from roundel.torch.buckets import Terms

if TYPE_CHECKING:
    from lightning.pytorch import Trainer
    from lightning.pytorch.strategies import ParallelStrategy
else:
    ParallelStrategy = object  # strategy_class() adds that of the program's package.

_OPS = {
    "mean": hvd.Average,
    "avg": hvd.Average,
    "sum": hvd.Sum,
    "min": hvd.Min,
    "max": hvd.Max,
    "product": hvd.Product,
}


class Strategy(ParallelStrategy):
    """Averages gradients over the job's workers, as DDP does. It leaves the learning rate as it is."""

    strategy_name = "horovod"
    _public_name = "HorovodStrategy"
    is_distributed = True
    num_nodes = 1  # The Trainer sets it to its own argument, and reports it.
    _package: Any
    _environment_class: type[Environment]

    def __new__(cls, *args: Any, **kwargs: Any) -> "Strategy":
        """A program may import this class first, and only then show which package it uses."""
        package = registration.package_in_use()
        base = cls.__mro__[1]
        if registration.guess and package and cls is _classes.get((registration.guess, base)):
            return strategy_class(package, base)(*args, **kwargs)
        return super().__new__(cls)

    def __init__(
        self,
        *args: Any,
        compression: Any = hvd.Compression.none,
        broadcast_buffers: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        hvd.init()
        self.cluster_environment = self._environment_class()
        self._package.utilities.rank_zero_only.rank = hvd.rank()
        self._terms = Terms(compression=compression)
        self._broadcasts_buffers = broadcast_buffers
        # These three are set during fit.
        self._gradients: Gradients | None = None
        self._sigterm: SigtermVote | None = None
        self._applied_sync: Any = None
        self._is_accumulating = False
        self._was_accumulating = False  # In the last training step.
        self._is_first_validation_step = False
        self._has_validated = False  # Since the last training batch.
        self._is_stepping = False

    @property
    def root_device(self) -> torch.device:
        assert self.parallel_devices
        device = self.parallel_devices[self.local_rank % len(self.parallel_devices)]
        # `devices=1` is how Horovod's users ask for one GPU in each worker.
        slots = max(hvd.local_size(), self.local_rank + 1)  # An elastic job may have lost the lower ones.
        if device.type == "cuda" and len(self.parallel_devices) == 1 < slots <= torch.cuda.device_count():
            return torch.device("cuda", self.local_rank)
        return device

    @property
    def distributed_sampler_kwargs(self) -> dict[str, Any]:
        return {"num_replicas": self.world_size, "rank": self.global_rank}

    def model_to_device(self) -> None:
        assert self.model is not None
        self.model.to(self.root_device)

    def setup_environment(self) -> None:
        super().setup_environment()
        self._package.strategies.ddp.reset_seed()
        default_group.ensure()  # TorchMetrics, for one, talks to torch.distributed itself.

    def setup(self, trainer: "Trainer") -> None:
        if self.world_size == 1 and trainer.num_devices > 1:
            warnings.warn(
                f"the Trainer has {trainer.num_devices} devices, but the job's one worker uses only one; "
                f"start it with `roundel run -np {trainer.num_devices}`, or pass devices=1",
                stacklevel=1,
            )
        if trainer.state.fn == "fit":
            if self._layer_sync is not None:
                is_standard = type(self._layer_sync) is self._package.plugins.TorchSyncBatchNorm
                self._applied_sync = BatchNormSync() if is_standard else self._layer_sync
                self.model = self._applied_sync.apply(self.model)
            self._sigterm = SigtermVote(trainer)
            loop: Any = trainer.fit_loop.epoch_loop  # It has no hook for what a scheduler is shown.
            loop._get_monitor_value = functools.partial(_mean_metric, trainer)
        super().setup(trainer)

    def _setup_model(self, model: Module) -> Module:
        """The model is on its device, and no optimizer has yet had the chance to copy its weights."""
        module = self.lightning_module
        assert module is not None
        broadcast.state(module)
        if module.trainer.state.fn == "fit":
            self._gradients = Gradients(module, self._terms, copies=not module.automatic_optimization)
        return model

    def teardown(self) -> None:
        self._end_fit()
        super().teardown()

    def _end_fit(self) -> None:
        if self._applied_sync is not None:
            self.model = self._applied_sync.revert(self.model)
        self._gradients = self._sigterm = self._applied_sync = None
        self._was_accumulating = False

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        assert self._sigterm is not None
        self._sigterm.hold()
        if batch_idx == 0 or self._has_validated:
            self._broadcast_if_pruned()
        self._has_validated = False

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        assert self._gradients is not None
        assert self.lightning_module is not None
        self._gradients.follow(self.optimizers)
        if not self._was_accumulating:
            self._broadcast_buffers()
        self._was_accumulating = self._is_accumulating
        if self.lightning_module.automatic_optimization:
            return super().training_step(*args, **kwargs)
        with register_optimizer_step_pre_hook(self._before_any_step):
            return super().training_step(*args, **kwargs)

    def on_validation_start(self) -> None:
        self._is_first_validation_step = self._has_validated = True

    def validation_step(self, *args: Any, **kwargs: Any) -> Any:
        # Not sooner, since a callback may swap in averaged weights when the epoch starts.
        if self._is_first_validation_step and self._gradients is not None:
            self._broadcast_buffers()
        self._is_first_validation_step = False
        return super().validation_step(*args, **kwargs)

    def on_train_end(self) -> None:
        self._broadcast_if_pruned()
        self._broadcast_buffers()
        assert self._sigterm is not None
        if self._sigterm.hold():  # It came during the last batch.
            raise self._package.utilities.exceptions.SIGTERMException

    @contextlib.contextmanager
    def block_backward_sync(self) -> Iterator[None]:
        """Lightning accumulates gradients inside it, for as many batches as it likes."""
        before, self._is_accumulating = self._is_accumulating, True
        try:
            yield
        finally:
            self._is_accumulating = before

    def backward(
        self, closure_loss: Tensor, optimizer: Optimizer | None, *args: Any, **kwargs: Any
    ) -> Tensor:
        """As Lightning's, but that on_after_backward() sees the averaged gradients."""
        module, precision = self.lightning_module, self.precision_plugin
        assert module is not None
        self.pre_backward(closure_loss)
        closure_loss = precision.pre_backward(closure_loss, module)
        gradients = None if self._is_accumulating else self._gradients
        with contextlib.nullcontext() if gradients is None else gradients.averaging():
            precision.backward(closure_loss, module, optimizer, *args, **kwargs)
        closure_loss = precision.post_backward(closure_loss, module)
        self.post_backward(closure_loss)
        return closure_loss

    def optimizer_step(
        self, optimizer: Optimizer, closure: Callable[[], Any], model: Any = None, **kwargs: Any
    ) -> Any:
        before, self._is_stepping = self._is_stepping, True
        try:
            closure = functools.partial(self._evaluate, optimizer, closure)
            return super().optimizer_step(optimizer, closure, model, **kwargs)
        finally:
            self._is_stepping = before

    def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        name = "sum" if reduce_op is None else str(getattr(reduce_op, "name", reduce_op)).lower()
        if name not in _OPS:
            raise ValueError(f"{reduce_op!r} is no way to reduce across ranks; use one of {', '.join(_OPS)}")
        if not isinstance(tensor, Tensor):
            return tensor
        if _OPS[name] == hvd.Average and not (tensor.is_floating_point() or tensor.is_complex()):
            tensor = tensor.float()
        if (members := _process_set(group, self._terms.process_set)) is not None:
            return hvd.allreduce(tensor, op=_OPS[name], process_set=members)
        result = tensor.detach().clone()
        op = getattr(torch.distributed.ReduceOp, name.replace("mean", "avg").upper())
        torch.distributed.all_reduce(result, op, group)
        return result

    def all_gather(self, tensor: Tensor, group: Any = None, sync_grads: bool = False) -> Tensor:
        if (members := _process_set(group, self._terms.process_set)) is None:
            return super().all_gather(tensor, group, sync_grads)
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

    def _broadcast_buffers(self) -> None:
        assert self.lightning_module is not None
        if self._broadcasts_buffers:
            broadcast.buffers(self.lightning_module)

    def _broadcast_if_pruned(self) -> None:
        """After an epoch, ModelPruning resets a rank to the weights it had before the first broadcast."""
        module = self.lightning_module
        assert module is not None
        callbacks = module.trainer.callbacks  # type: ignore[attr-defined]
        if any(isinstance(each, self._package.callbacks.ModelPruning) for each in callbacks):
            broadcast.state(module)

    def _evaluate(self, optimizer: Optimizer, closure: Callable[[], Any]) -> Any:
        """Runs an optimizer's closure, and leaves all ranks with the same gradients to apply."""
        loss = closure()
        if (gradients := self._gradients) is None:
            return loss
        if gradients.average_remaining(optimizer):
            warnings.warn(
                "an optimizer has gradients that come neither from the loss that training_step() returns nor "
                "from self.manual_backward(). They are averaged only at its step(), so your own code before "
                "that, such as clipping, sees one rank's",
                stacklevel=1,
            )
        # Its line search must take the same course on every rank.
        if isinstance(optimizer, torch.optim.LBFGS) and loss is not None and gradients.has_any(optimizer):
            own = torch.as_tensor(loss).detach()
            return hvd.allreduce(own, name="loss of LBFGS", process_set=self._terms.process_set)
        return loss

    def _before_any_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """For an optimizer that the module steps without Lightning's wrapper. `args` begins with it."""
        if self._is_stepping:
            return None
        if len(args) == 2 and callable(args[1]):
            return (optimizer, functools.partial(self._evaluate, optimizer, args[1])), kwargs
        if closure := kwargs.get("closure"):
            return args, {**kwargs, "closure": functools.partial(self._evaluate, optimizer, closure)}
        self._evaluate(optimizer, lambda: None)
        return None


def _process_set(group: Any, world: hvd.ProcessSet) -> hvd.ProcessSet | None:
    """None for a smaller group of torch.distributed."""
    if isinstance(group, hvd.ProcessSet):
        return group
    if group is None or group is torch.distributed.group.WORLD:
        return world
    if isinstance(group, torch.distributed.ProcessGroup):
        return None
    raise ValueError(f"a group must be a ProcessSet or a ProcessGroup, not a {type(group).__name__}")


def _mean_metric(trainer: "Trainer", name: str) -> float | None:
    """What ReduceLROnPlateau is shown. With each rank's own value, their learning rates would part."""
    own = trainer.callback_metrics.get(name)
    values = [each for each in hvd.allgather_object(None if own is None else float(own)) if each is not None]
    return sum(values) / len(values) if values else None


_classes: dict[tuple[str, type], type[Strategy]] = {}


def strategy_class(package: str, base: type[Strategy] = Strategy) -> type[Strategy]:
    """For one of registration.PACKAGES."""
    if known := _classes.get((package, base)):
        return known
    pl = importlib.import_module(package)
    # With these names pickle finds both classes.
    home = {"__module__": "roundel.lightning"}
    place = {**home, "__qualname__": f"{base._public_name}._environment_class"}
    members = {
        **home,
        "__doc__": base.__doc__,
        "_package": pl,
        "_environment_class": type("Environment", (Environment, pl.plugins.ClusterEnvironment), place),
    }
    made = _classes[package, base] = type(base._public_name, (base, pl.strategies.ParallelStrategy), members)
    # Lightning takes a compiled module only with strategies that it knows.
    pl.strategies.DDPStrategy.register(made)
    return made
