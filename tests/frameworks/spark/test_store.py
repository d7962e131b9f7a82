"""Stores, and reading a rank's share of one."""

import itertools
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from horovod.spark.common.store import DBFSLocalStore, FilesystemStore, HDFSStore, Store

from roundel.spark.common import columns, staging
from roundel.spark.common.reader import Reader, groups_in


@pytest.fixture(params=["", "file://", "memory://"])
def store(request, tmp_path):
    return Store.create(f"{request.param}{tmp_path}/a store")


def test_the_layout(store, tmp_path):
    prefix = store.prefix_path
    assert isinstance(store, FilesystemStore)
    assert store.get_train_data_path() == f"{prefix}/intermediate_train_data"
    assert store.get_val_data_path(0) == f"{prefix}/intermediate_val_data.0"
    assert store.get_checkpoint_path("run") == f"{prefix}/runs/run/checkpoint"
    (tmp_path / "local" / "logs").mkdir(parents=True)
    (tmp_path / "local" / "logs" / "last.ckpt").write_text("text")
    store.sync_fn("run")(str(tmp_path / "local"))
    assert store.read(f"{store.get_logs_path('run')}/last.ckpt") == b"text"
    assert [store.read(path) for path in store.get_checkpoints("run")] == [b"text"]
    assert not store.is_parquet_dataset(store.get_run_path("run"))
    assert not store.exists(store.get_run_path("other"))


def test_the_kinds_of_store(monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "1")
    on_dbfs, on_hdfs = Store.create("dbfs:/a"), Store.create("hdfs:///a", user="someone", save_runs=False)
    assert (type(on_dbfs), on_dbfs.get_runs_path()) == (DBFSLocalStore, "/dbfs/a/runs")
    assert (type(on_hdfs), on_hdfs.storage_options) == (HDFSStore, {"user": "someone"})
    assert on_hdfs.get_checkpoint_path("run") is None


@pytest.mark.parametrize("make", [HDFSStore, Store.create])
def test_the_name_node_is_given_by_position(make):
    store = make("hdfs:///a", "node", 8020, "someone", val_path="/b")
    assert store.storage_options == {"host": "node", "port": 8020, "user": "someone"}
    assert store.get_train_data_path() == "hdfs:///a/intermediate_train_data"
    assert store.get_val_data_path() == "hdfs:///b"
    assert make("hdfs:///a", "hdfs://node", port=1).storage_options == {"host": "hdfs://node", "port": 1}
    with pytest.raises(ValueError, match="give paths by name"):
        make("hdfs:///a", "train", "val")


def test_paths_by_position_stay_paths():
    store = HDFSStore("hdfs:///a", "hdfs://node/b", None, "/c", "/d", False, user="someone")
    paths = [store.get_train_data_path(), store.get_test_data_path(), store.get_runs_path()]
    assert paths == ["hdfs://node/b", "hdfs:///c", "hdfs:///d"]
    assert (store.saving_runs(), store.storage_options) == (False, {"user": "someone"})


def reader_of(store, tables, **options):
    folder = store.get_train_data_path()
    store.fs.makedirs(folder)
    for number, table in enumerate(tables):
        with store.fs.open(f"{folder}/{number}.parquet", "wb") as file:
            pq.write_table(pa.table(table), file, row_group_size=7)
    defaults = {
        "batch_size": 4,
        "seed": 1,
        "shuffle_rows": 10,
        "threads": 2,
        "caches": False,
        "transform": None,
    }
    return Reader(store=store, groups=groups_in(store, folder, ["x"]), names=["x"], **defaults | options)


def taken(reader, rank, size, count, first=0):
    return [batch["x"].tolist() for batch in itertools.islice(reader.batches(rank, size, first), count)]


@pytest.mark.parametrize("options", [{}, {"seed": None}, {"caches": True}])
def test_each_pass_has_every_row_and_ranks_keep_step(store, options):
    reader = reader_of(
        store, [{"x": np.arange(*span)} for span in [(0, 30), (30, 30), (30, 31), (31, 50)]], **options
    )
    for size in (1, 2, 3, 60):
        count = reader.batches_per_pass(size)
        first, second = (
            [taken(reader, rank, size, count, start) for rank in range(size)] for start in (0, count)
        )
        assert len({tuple(map(len, batches)) for batches in first + second}) == 1
        for ranks in (first, second):
            rows = [row for batches in ranks for batch in batches for row in batch]
            assert (set(rows), len(rows)) == (set(range(50)), -(-50 // size) * size)
        assert size == 60 or (first == second) == (reader.seed is None)
    assert taken(reader, 1, 3, 9, first=3) == taken(reader, 1, 3, 12)[3:]


def test_a_transformation(store):
    reader = reader_of(
        store, [{"x": [[1, 2], [3, 4]]}], seed=None, transform=lambda rows: rows.assign(x=rows.x * 2)
    )
    assert taken(reader, 0, 1, 1) == [[[2, 4], [6, 8]]]


def test_rows_are_streamed(tmp_path):
    row, store = np.ones(1 << 12), Store.create(tmp_path)
    reader = reader_of(store, [{"x": [row] * 700}] * 3)
    tracemalloc.start()
    before, most, rows = pa.total_allocated_bytes(), 0, 0
    for batch in itertools.islice(reader.batches(0, 1), reader.batches_per_pass(1)):
        rows += len(batch["x"])
        most = max(most, pa.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert rows == 2100
    assert most < rows * row.nbytes / 10


@pytest.mark.parametrize(
    ("values", "message"),
    [([1, None], "has nulls"), ([[1], [1, 2]], "rows of 1 and of 2"), (["a"], "of type string")],
)
def test_a_column_that_makes_no_array(values, message):
    with pytest.raises(ValueError, match=f"column 'x' .*{message}"):
        columns.as_array("x", pa.array(values))


def test_staging_splits_the_rows_and_spares_data_in_use(spark, tmp_path):
    store = Store.create(tmp_path)
    with staging.staged(spark.range(1), store, ["id"], None, 1, seed=0):
        pass
    store.write_text(f"{store.get_val_data_path(0)}/own", "the user's")
    with (
        staging.staged(spark.range(1000), store, ["id"], 0.25, 3, seed=0) as index,
        staging.staged(spark.range(1), store, ["id"], None, 1, seed=0) as other,
    ):
        paths = (store.get_train_data_path(index), store.get_val_data_path(index))
        train, held = (store.get_parquet_dataset(path).read()["id"].to_pylist() for path in paths)
    assert (index, other) == (1, 2)
    assert sorted(train + held) == list(range(1000))
    assert 200 < len(held) < 300
