"""The driver's side of training with PyTorch."""

import copy
import io
import pickle
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from roundel.common import arguments
from roundel.spark.common import checkpoint
from roundel.spark.common.estimator import HorovodEstimator, check_one_each
from roundel.spark.common.model import HorovodModel, Predict
from roundel.spark.common.plan import Plan, TrainingResult
from roundel.spark.torch import forward, training
from roundel.torch.optimizer import parameters_of

_INPUT_SHAPES = {"input_shapes": (None, "the shape of each feature, such as [-1, 1, 28, 28]")}


class TorchModel(HorovodModel):
    TABLE: ClassVar = {
        **HorovodModel.TABLE,
        **_INPUT_SHAPES,
        "optimizer": (None, "the trained model's optimizer with its state; None if the store saves no runs"),
        "loss": (None, "the estimator's loss or losses"),
        "loss_constructors": (None, "the estimator's functions that make the losses"),
    }
    FOR_TRAINING = ("optimizer", "loss", "loss_constructors")

    def _predictor(self) -> Predict:
        return forward.predict


class TorchEstimator(HorovodEstimator):
    FRAMEWORK = "torch"
    TABLE: ClassVar = {
        **HorovodEstimator.TABLE,
        **_INPUT_SHAPES,
        "loss_constructors": (None, "functions that make the losses, in place of `loss`"),
        "backward_passes_per_step": (1, "how many batches' gradients are summed for a step"),
    }
    UNSUPPORTED: ClassVar = HorovodEstimator.UNSUPPORTED | {"callbacks": None, "train_minibatch_fn": None}

    def setParams(self, **values: Any) -> Any:
        if values.get("loss") is not None and values.get("loss_constructors") is not None:
            raise ValueError("`loss` and `loss_constructors` exclude each other; drop one")
        return super().setParams(**values)

    def _check_model(self, values: dict[str, Any]) -> None:
        model, optimizer = values["model"], values["optimizer"]
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"`model` must be a torch.nn.Module, not {arguments.describe(model)}")
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise TypeError(
                f"`optimizer` is {arguments.describe(optimizer)}, and must be an instance such as "
                "torch.optim.SGD(model.parameters(), lr=0.1)"
            )
        if not set(parameters_of(optimizer)) <= set(model.parameters()):
            raise ValueError(
                "`optimizer` has parameters that are not the model's; make it from model.parameters()"
            )
        given = [name for name in ("loss", "loss_constructors") if values[name] is not None]
        if len(given) != 1:
            raise ValueError("TorchEstimator needs either `loss` or `loss_constructors`")
        if callable(values[given[0]]):
            values[given[0]] = [values[given[0]]] * len(values["label_cols"])
        check_one_each(values, given[0], "label_cols")
        check_one_each(values, "loss_weights", "label_cols")
        check_one_each(values, "input_shapes", "feature_cols")
        arguments.check_passes(values["backward_passes_per_step"])

    def _trainer(self) -> Callable[[Plan], TrainingResult | None]:
        return training.train

    def _trained(self, values: dict[str, Any], result: TrainingResult) -> TorchModel:
        model, optimizer = copy.deepcopy((values["model"], values["optimizer"]))
        model.cpu().load_state_dict(result.weights)
        return TorchModel(
            model=model.eval(),
            history=result.history,
            input_shapes=values["input_shapes"],
            optimizer=_with_saved_state(optimizer, values),
            loss=self.getLoss(),
            loss_constructors=self.getLossConstructors(),
        )


def _with_saved_state(
    optimizer: torch.optim.Optimizer, values: dict[str, Any]
) -> torch.optim.Optimizer | None:
    """The state comes through the store, since Spark bounds the size of a result."""
    saved = checkpoint.read(values["store"], values["run_id"], TorchEstimator.FRAMEWORK)
    if saved is None:
        return None
    try:
        state = torch.load(io.BytesIO(saved.state), map_location="cpu", weights_only=True)["optimizer"]
    except pickle.UnpicklingError:
        warnings.warn(
            "the checkpoint holds more than tensors and plain values, so getOptimizer() gives None; to load "
            "it, name its classes to torch.serialization.add_safe_globals before the fit",
            RuntimeWarning,
            stacklevel=1,
        )
        return None
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return optimizer
