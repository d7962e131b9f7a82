"""What both estimators give: a stage of Spark ML that adds the model's outputs to a DataFrame."""

import abc
import functools
import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions, types

from roundel.numpy import Array
from roundel.spark.common import columns, staging
from roundel.spark.common.params import Parameters, one_frame
from roundel.spark.common.reader import Batch

# Of the model's values and a batch of features.
Predict: TypeAlias = Callable[[Mapping[str, Any], Batch], Sequence[Array]]
# From struct arrays of features to those of outputs. It reads the next once it has answered the last.
_Apply: TypeAlias = Callable[[Iterator[Any]], Iterator[Any]]

_OUTPUTS = "roundel: outputs"


class HorovodModel(Parameters, Model):
    TABLE: ClassVar = {
        "model": (None, "the trained model"),
        "history": (None, "the losses and metrics of each epoch"),
        "feature_columns": (None, "a column for each input of the model"),
        "label_columns": (None, "a name for each output"),
        "output_cols": (None, "the columns to add; by default LABEL__output"),
        "output_types": (None, "for each output 'double', 'array' or 'vector', the default"),
        "batch_size": (1024, "how many rows the model gets at once"),
        "run_id": (None, "the run that has trained it"),
    }

    # Those that are kept for the user, and not sent to the tasks of a transform.
    FOR_TRAINING: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.getOutputCols = HorovodModel._output_names

    def transform(self, df: Any = None, params: Any = None, *, dataset: Any = None) -> Any:
        return super().transform(one_frame(df, dataset), params)

    def _output_names(self) -> list[str]:
        labels = self.getOrDefault("label_columns")
        names = self.getOrDefault("output_cols") or [f"{label}__output" for label in labels]
        if isinstance(names, str) or len(names) != len(labels):
            raise ValueError(f"output_cols must be a list with a name for each of {labels}, not {names!r}")
        return list(names)

    def _transform(self, dataset: Any) -> Any:
        values = {name: value for name, value in self._values().items() if name not in self.FOR_TRAINING}
        names = self._output_names()
        staging.check_columns(dataset, values["feature_columns"])
        apply = functools.partial(_apply, self._predictor(), self._dumps(values), self._variables(values))
        lists = types.ArrayType(types.DoubleType())
        schema = types.StructType([types.StructField(f"output{index}", lists) for index in range(len(names))])
        add_outputs = _by_udf if hasattr(functions, "arrow_udf") else _by_mapping
        result = add_outputs(dataset, values["feature_columns"], apply, schema)
        kinds = values["output_types"] or ["vector"] * len(names)
        for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            output = staging.column_of(result, _OUTPUTS)[f"output{index}"]
            result = result.withColumn(
                name,
                output[0] if kind == "double" else output if kind == "array" else array_to_vector(output),
            )
        return result.drop(_OUTPUTS)

    @abc.abstractmethod
    def _predictor(self) -> Predict: ...

    def _variables(self, values: dict[str, Any]) -> dict[str, str]:
        """Those that must be set before the framework is imported."""
        return {}


def _by_udf(df: Any, names: Sequence[str], apply: _Apply, schema: Any) -> Any:
    """Only the features leave the JVM. It needs Spark 4.1."""

    def outputs_of(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return apply(batches)

    features = functions.struct(*(staging.plain_column(df, name) for name in dict.fromkeys(names)))
    # Or else Spark may run the model again for each use of an output.
    return df.withColumn(_OUTPUTS, functions.arrow_udf(outputs_of, schema).asNondeterministic()(features))


def _by_mapping(df: Any, names: Sequence[str], apply: _Apply, schema: Any) -> Any:
    """All columns pass through Python. A pandas UDF would spare them that, but turns a null into NaN."""
    places = {name: df.columns.index(name) for name in names}

    def with_outputs(batches: Iterator[Any]) -> Iterator[Any]:
        rest: Any = None  # Of the batch that the model is at.

        def features() -> Iterator[Any]:
            nonlocal rest
            for rest in batches:
                yield pa.StructArray.from_arrays([rest[place] for place in places.values()], list(places))

        for outputs in apply(features()):
            rows, rest = rest.slice(0, len(outputs)), rest.slice(len(outputs))
            yield pa.record_batch([*rows.columns, outputs], [*rows.schema.names, _OUTPUTS])

    # mapInArrow cannot take a name that has a dot, or that two columns have.
    plain = df.toDF(*(f"column{place}" for place in range(len(df.columns))))
    result = types.StructType([*plain.schema, types.StructField(_OUTPUTS, schema)])
    return plain.mapInArrow(with_outputs, result).toDF(*df.columns, _OUTPUTS)


def _apply(
    predict: Predict, pickled: bytes, variables: dict[str, str], batches: Iterator[Any]
) -> Iterator[Any]:
    os.environ.update(variables)
    values = pickle.loads(pickled)
    for rows in batches:
        for start in range(0, len(rows), values["batch_size"]):
            part = rows.slice(start, values["batch_size"])
            batch = {name: columns.as_array(name, part.field(name)) for name in values["feature_columns"]}
            outputs = [_as_lists(output) for output in predict(values, batch)]
            yield pa.StructArray.from_arrays(outputs, [f"output{index}" for index in range(len(outputs))])


def _as_lists(output: Array) -> Any:
    offsets = np.arange(len(output) + 1, dtype=np.int32) * output[0].size
    return pa.ListArray.from_arrays(offsets, output.astype(np.float64).ravel())
