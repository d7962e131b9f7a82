"""The driver's side of training with Keras."""

import pickle
from collections.abc import Callable
from typing import Any, ClassVar

from roundel.common import arguments, basics
from roundel.spark.common.estimator import HorovodEstimator
from roundel.spark.common.model import HorovodModel, Predict
from roundel.spark.common.plan import Plan, TrainingResult
from roundel.spark.keras import forward, pickling

_CUSTOM_OBJECTS = {"custom_objects": (None, "the model's own functions and classes, by name")}


class KerasModel(HorovodModel):
    TABLE: ClassVar = HorovodModel.TABLE | _CUSTOM_OBJECTS
    _dumps = staticmethod(pickling.dumps)

    def _predictor(self) -> Predict:
        return forward.predict

    def _variables(self, values: dict[str, Any]) -> dict[str, str]:
        return pickling.variables_for(values["model"])


class KerasEstimator(HorovodEstimator):
    FRAMEWORK = "keras"
    TABLE: ClassVar = {
        **HorovodEstimator.TABLE,
        **_CUSTOM_OBJECTS,
        "callbacks": (None, "Keras's callbacks, for every worker"),
        "checkpoint_callback": (
            None,
            "a ModelCheckpoint for rank 0, whose best model is the one that comes back",
        ),
        "backend_env": (None, "variables for the workers"),
    }
    _dumps = staticmethod(pickling.dumps)

    def _check_model(self, values: dict[str, Any]) -> None:
        model = values["model"]
        keras = pickling.keras_of(model)
        if keras is None or not isinstance(model, keras.Model):
            raise TypeError(f"`model` must be a Keras model, not {arguments.describe(model)}")
        if keras.__name__ == "tf_keras" and not model.built:
            raise ValueError("`model` has no weights yet; give it an Input, or call model.build(input_shape)")
        if values["loss"] is None:
            compiled = getattr(getattr(model, "_compile_config", None), "config", {})
            for name in ("loss", "loss_weights", "metrics"):
                values[name] = compiled.get(name) if values[name] is None else values[name]
        values["optimizer"] = values["optimizer"] or getattr(model, "optimizer", None)
        for name in ("optimizer", "loss"):
            if values[name] is None:
                raise ValueError(f"KerasEstimator needs `{name}`, or a compiled model")
        if isinstance(values["optimizer"], str):
            values["optimizer"] = keras.optimizers.get(values["optimizer"])
        if pickling.keras_of(values["optimizer"]) is not keras:
            raise TypeError(
                f"`optimizer` is {arguments.describe(values['optimizer'])}, and must be a name or an "
                f"instance from the model's Keras, such as {keras.__name__}.optimizers.SGD(0.1)"
            )

    def _trainer(self) -> Callable[[Plan], TrainingResult | None]:
        return _train

    def _trained(self, values: dict[str, Any], result: TrainingResult) -> KerasModel:
        names = dict.fromkeys(name for record in result.history for name in record)
        history = {name: [record[name] for record in result.history if name in record] for name in names}
        return KerasModel(**pickle.loads(result.weights), history=history)

    def _variables(self, values: dict[str, Any]) -> dict[str, str]:
        return pickling.variables_for(values["model"]) | dict(values["backend_env"] or {})


def _train(plan: Plan) -> TrainingResult | None:
    basics.init()
    from roundel.spark.keras import training  # It imports Keras.

    return training.train(plan)
