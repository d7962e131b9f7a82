"""Writes a DataFrame into a store, as Parquet in row groups that are small enough to stream."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import TaskContext
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import functions, types

from roundel.spark.common.store import Store

_GROUP_BYTES = 8 << 20
_HELD_OUT = "roundel: is held out"
# Its fit is over, so another may have the index.
_FREE = "_reusable"
_claiming = threading.Lock()


def check_columns(df: Any, names: Sequence[str]) -> None:
    for name in names:
        if name not in df.columns:
            raise ValueError(
                f"there is no column {name!r}; the DataFrame has {', '.join(map(repr, df.columns))}"
            )
        kind = df.schema[name].dataType
        while isinstance(kind, types.ArrayType):
            kind = kind.elementType
        if not isinstance(kind, types.NumericType | types.BooleanType | VectorUDT):
            raise ValueError(
                f"column {name!r} is of type {df.schema[name].dataType.simpleString()}; use numbers, "
                "arrays of them or vectors, as from StringIndexer or VectorAssembler"
            )


def column_of(df: Any, name: str) -> Any:
    """Spark would read a dot in the name as a path."""
    return df["`{}`".format(name.replace("`", "``"))]


def plain_column(df: Any, name: str) -> Any:
    """A vector becomes the struct that Spark writes for it."""
    column = column_of(df, name)
    return (
        functions.unwrap_udt(column) if isinstance(df.schema[name].dataType, VectorUDT) else column
    ).alias(name)


@contextlib.contextmanager
def staged(
    df: Any, store: Store, names: Sequence[str], validation: float | str | None, files: int, seed: int
) -> Iterator[int]:
    """Gives the index of the data. That stays afterwards, until another fit needs a place."""
    check_columns(df, names)
    if isinstance(validation, str):
        check_columns(df, [validation])
        is_held_out = functions.coalesce(column_of(df, validation).cast("double") > 0, functions.lit(False))
    else:
        is_held_out = functions.rand(seed) < (validation or 0)
    # mapInArrow cannot take a name that has a dot.
    wanted = (plain_column(df, name).alias(f"column{place}") for place, name in enumerate(names))
    rows = df.select(*wanted, is_held_out.alias(_HELD_OUT))
    index = _claim(store)
    try:
        write = functools.partial(_write, store, index, names)
        rows.repartition(files).mapInArrow(write, "nothing int").collect()
        yield index
    finally:
        for folder in filter(store.exists, _folders(store, index)):
            store.write(f"{folder}/{_FREE}", b"")


@contextlib.contextmanager
def kept(store: Store, index: int | None) -> Iterator[None]:
    """No other fit takes the place of that data meanwhile."""
    with _claiming:
        marks = [path for folder in _folders(store, index) if store.exists(path := f"{folder}/{_FREE}")]
        for path in marks:
            store.fs.rm(path)
    try:
        yield
    finally:
        for path in marks:
            store.write(path, b"")


def _claim(store: Store) -> int:
    """Data that the user has staged, or that a fit is using, is left alone."""

    def folders(index: int) -> list[str]:
        return [path for path in _folders(store, index) if store.exists(path)]

    with _claiming:
        index = next(
            index
            for index in itertools.count()
            if all(store.exists(f"{folder}/{_FREE}") for folder in folders(index))
        )
        for folder in folders(index):
            store.fs.rm(folder, recursive=True)
        store.write(f"{store.get_train_data_path(index)}/_staged", b"")
    return index


def _folders(store: Store, index: int | None) -> tuple[str, str]:
    return store.get_train_data_path(index), store.get_val_data_path(index)


def _write(store: Store, index: int, names: Sequence[str], batches: Iterable[Any]) -> Iterator[Any]:
    """One pass makes both files, so no row is in both even if the DataFrame is not deterministic."""
    paths = [
        f"{folder}/part-{TaskContext.get().partitionId():05}.parquet" for folder in _folders(store, index)
    ]
    writers: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        for batch in batches:
            is_held_out = batch[_HELD_OUT].to_numpy(zero_copy_only=False)
            for path, is_wanted in zip(paths, (~is_held_out, is_held_out), strict=True):
                if not is_wanted.any():
                    continue
                part = pa.record_batch(batch.columns[:-1], list(names)).filter(pa.array(is_wanted))
                if path not in writers:
                    writers[path] = stack.enter_context(_writer(store, path, part.schema))
                writers[path].write_batch(
                    part, max(len(part) * _GROUP_BYTES // max(part.nbytes, _GROUP_BYTES), 1)
                )
    yield from ()


@contextlib.contextmanager
def _writer(store: Store, path: str, schema: Any) -> Iterator[Any]:
    """Spark may run a task again, or twice at once."""
    draft = store.draft_for(path)
    with store.fs.open(draft, "wb") as file, pq.ParquetWriter(file, schema) as writer:
        yield writer
    store.fs.mv(draft, path)
