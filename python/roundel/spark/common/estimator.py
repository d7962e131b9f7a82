"""What both estimators do on the driver."""

import abc
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import pyarrow as pa
from pyspark.ml import Estimator

from roundel.common import arguments
from roundel.spark.common import checkpoint, columns, staging
from roundel.spark.common.backend import Backend, SparkBackend
from roundel.spark.common.model import HorovodModel
from roundel.spark.common.params import Parameters, one_frame
from roundel.spark.common.plan import Plan, TrainingResult, columns_of
from roundel.spark.common.reader import Group, groups_in
from roundel.spark.common.store import Store

_COUNTS = (
    "num_proc", "batch_size", "val_batch_size", "epochs", "partitions_per_process", "train_steps_per_epoch",
    "validation_steps_per_epoch", "train_reader_num_workers", "val_reader_num_workers",
)  # fmt: skip


class HorovodEstimator(Parameters, Estimator):
    FRAMEWORK: ClassVar[str]
    TABLE: ClassVar = {
        "num_proc": (None, "how many workers train; by default Spark's default parallelism"),
        "backend": (None, "a Backend, in place of num_proc"),
        "store": (None, "a Store, or its path"),
        "model": (None, "the model to train, which is left as it is"),
        "optimizer": (None, "its optimizer"),
        "loss": (None, "a loss, or one for each label"),
        "loss_weights": (None, "a weight for each label's loss"),
        "metrics": (None, "a list of metrics"),
        "feature_cols": (None, "a column for each input of the model"),
        "label_cols": (None, "a column for each output"),
        "label_shapes": (None, "the shape of each label"),
        "sample_weight_col": (None, "the column of the rows' weights"),
        "validation": (None, "the fraction of rows to hold out, or a column that is above 0 in those rows"),
        "batch_size": (32, "rows in a step, on each worker"),
        "val_batch_size": (None, "the same for validation"),
        "epochs": (1, "how many to train"),
        "verbose": (1, "0 prints nothing"),
        "shuffle": (True, "whether each pass has another order"),
        "shuffle_buffer_size": (None, "how many rows are shuffled together; by default 64 MiB of them"),
        "random_seed": (None, "for the split, the order and the framework"),
        "partitions_per_process": (10, "how many files are staged for each worker"),
        "run_id": (None, "the run's folder in the store; a run that has a checkpoint resumes"),
        "train_steps_per_epoch": (None, "by default one pass"),
        "validation_steps_per_epoch": (None, "by default one pass"),
        "transformation_fn": (None, "changes a pandas DataFrame of rows as they are read"),
        "gradient_compression": (None, "a member of Compression"),
        "train_reader_num_workers": (2, "threads that read ahead"),
        "val_reader_num_workers": (2, "the same for validation"),
        "inmemory_cache_all": (False, "whether a worker keeps its rows in memory"),
        "use_gpu": (True, "whether a worker uses its GPU, if it has one"),
    }
    UNSUPPORTED: ClassVar = {"data_module": None, "mp_start_method": None, "reader_pool_type": "thread"}

    def fit(self, df: Any = None, params: Any = None, *, dataset: Any = None) -> Any:
        return super().fit(one_frame(df, dataset), params)

    def fit_on_parquet(self, params: Mapping[Any, Any] | None = None, dataset_idx: int | None = None) -> Any:
        """Trains on what is in the store's paths for that index."""
        estimator = self.copy(params) if params else self
        values = estimator._checked()
        with staging.kept(values["store"], dataset_idx):
            return estimator._train(values, dataset_idx)

    def fitMultiple(self, dataset: Any, paramMaps: Sequence[Mapping[Any, Any]]) -> Any:
        """Each fit of a search gets a run of its own, within `run_id`. Or else it would resume the last."""
        if (run_id := self.getOrDefault("run_id")) is not None:
            paramMaps = [{self.run_id: f"{run_id}/{secrets.token_hex(4)}", **each} for each in paramMaps]
        return super().fitMultiple(dataset, paramMaps)

    def _fit(self, dataset: Any) -> HorovodModel:
        values = self._checked()
        files = values["backend"].num_processes() * values["partitions_per_process"]
        terms = (columns_of(values), values["validation"], files, values["random_seed"] or 0)
        with staging.staged(dataset, values["store"], *terms) as index:
            return self._train(values, index)

    def _checked(self) -> dict[str, Any]:
        values = self._values()
        for name in ("store", "model", "feature_cols", "label_cols"):
            if values[name] is None or (name.endswith("_cols") and len(values[name]) == 0):
                raise ValueError(f"{type(self).__name__} needs `{name}`")
        for name in _COUNTS:
            values[name] = None if values[name] is None else arguments.count_of(name, values[name])
        for name in ("feature_cols", "label_cols"):
            values[name] = [values[name]] if isinstance(values[name], str) else list(values[name])
        if values["num_proc"] is not None and values["backend"] is not None:
            raise ValueError("`num_proc` and `backend` exclude each other; give num_proc to the backend")
        if not isinstance(values["validation"], str | None) and not 0 <= values["validation"] < 1:
            raise ValueError(
                f"`validation` is a fraction below 1 or a column's name, not {values['validation']!r}"
            )
        check_one_each(values, "label_shapes", "label_cols")
        values["backend"] = values["backend"] or SparkBackend(values["num_proc"])
        if not isinstance(values["store"], Store):
            values["store"] = Store.create(values["store"])
        if values["run_id"] is None:
            values["run_id"] = f"{self.FRAMEWORK}_{int(time.time())}_{secrets.token_hex(3)}"
        checkpoint.read(values["store"], values["run_id"], self.FRAMEWORK)  # Before the data is staged.
        self._check_model(values)
        return values

    def _train(self, values: dict[str, Any], index: int | None) -> HorovodModel:
        store: Store = values["store"]
        backend: Backend = values.pop("backend")
        training, validation = (
            groups_in(store, path, columns_of(values))
            for path in (store.get_train_data_path(index), store.get_val_data_path(index))
        )
        if not training:
            others = [path.rpartition(".")[2] for path in store.fs.glob(f"{store.get_train_data_path()}.*")]
            hint = f"; dataset_idx may be {', '.join(others)}" if others and index is None else ""
            raise ValueError(f"there are no rows to train on in {store.get_train_data_path(index)}{hint}")
        if values["validation"] and not validation:
            raise ValueError(
                f"validation={values['validation']!r} has held out no rows; raise it or leave it out"
            )
        variables = self._variables(values) | ({} if values["use_gpu"] else {"CUDA_VISIBLE_DEVICES": ""})
        plan = Plan(self.FRAMEWORK, self._dumps(values), training, validation)
        result = backend.run(self._trainer(), (plan,), env=variables)[0]
        assert result is not None
        kinds = _output_types(store, training[0], values["label_cols"], result.widths)
        model = self._trained(values, result)
        model.setParams(
            feature_columns=values["feature_cols"],
            label_columns=values["label_cols"],
            output_types=kinds,
            run_id=values["run_id"],
        )
        return model

    @abc.abstractmethod
    def _check_model(self, values: dict[str, Any]) -> None:
        """It may fill in values."""

    @abc.abstractmethod
    def _trainer(self) -> Callable[[Plan], TrainingResult | None]:
        """The workers' function. Rank 0's gives the result."""

    @abc.abstractmethod
    def _trained(self, values: dict[str, Any], result: TrainingResult) -> HorovodModel: ...

    def _variables(self, values: dict[str, Any]) -> dict[str, str]:
        return {}


def check_one_each(values: Mapping[str, Any], name: str, owners: str) -> None:
    given = values[name]
    if given is not None and not (isinstance(given, list | tuple) and len(given) == len(values[owners])):
        got = f"{len(given)}" if isinstance(given, list | tuple) else arguments.describe(given)
        raise ValueError(f"`{name}` must be a list with an entry for each of {values[owners]}, not {got}")


def _output_types(store: Store, group: Group, labels: list[str], widths: list[int]) -> list[str]:
    """An output is like its label, but a vector where one number cannot hold it."""
    schema = store.arrow_dataset(group.path).schema
    return [
        "array" if columns.is_list(kind) else "vector" if width > 1 or pa.types.is_struct(kind) else "double"
        for kind, width in zip((schema.field(name).type for name in labels), widths, strict=True)
    ]
