"""TorchEstimator, against one process on the global batch."""

import copy
import shutil
import sys
from pathlib import Path

import horovod.torch
import numpy as np
import pytest
import torch
from horovod.spark.common.backend import SparkBackend
from horovod.spark.common.store import Store
from horovod.spark.torch import TorchEstimator, TorchModel
from pyspark.errors import PythonException
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.functions import array_to_vector

from rows import WEIGHTS, X, Y, frame, outputs

pytestmark = pytest.mark.timeout(300)
STORED = Path(__file__).with_name("fixtures") / "torch_v1"


def estimator(tmp_path, **values):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    defaults = {
        "store": Store.create(tmp_path / "the store"),
        "model": model,
        "optimizer": torch.optim.Adam(model.parameters(), lr=0.1),
        "loss": torch.nn.MSELoss(),
        "feature_cols": ["vector"],
        "label_cols": ["y"],
        "epochs": 3,
        "partitions_per_process": 2,
    }
    return TorchEstimator(**defaults | values)


def alone(estimator, epochs, rows=slice(None), weights=1.0):
    model, optimizer = copy.deepcopy((estimator.getModel(), estimator.getOptimizer()))
    x, y = torch.tensor(X).float(), torch.tensor(Y).float()
    for _ in range(epochs):
        optimizer.zero_grad()
        ((model(x) - y).square()[:, 0] * torch.tensor(weights))[rows].mean().backward()
        optimizer.step()
    return model(x).detach().numpy()


def test_a_pipeline_is_saved_fitted_and_saved_again(spark, tmp_path):
    stage = estimator(tmp_path, backend=SparkBackend(2, stdout=sys.stdout), feature_cols=["assembled"])
    Pipeline(stages=[VectorAssembler(inputCols=["a", "b", "c"], outputCol="assembled"), stage]).save(
        f"{tmp_path}/new"
    )
    Pipeline.load(f"{tmp_path}/new").fit(frame(spark)).save(f"{tmp_path}/fitted")
    fitted = PipelineModel.load(f"{tmp_path}/fitted")
    transformed = fitted.transform(frame(spark))
    assert transformed.dtypes[-2:] == [("assembled", "vector"), ("y__output", "double")]
    np.testing.assert_allclose(outputs(transformed), alone(stage, 3), atol=1e-5)

    trained = fitted.stages[1]
    further = estimator(tmp_path, model=trained.getModel(), optimizer=trained.getOptimizer())
    np.testing.assert_allclose(alone(further, 2), alone(stage, 5), atol=1e-5)
    assert (type(trained.getLoss()), trained.getLossConstructors()) == (torch.nn.MSELoss, None)
    assert trained.setLoss(None).setLossConstructors([print]).getLossConstructors() == [print]


def test_a_transform_keeps_the_other_columns_and_tells_null_from_nan(spark):
    others = ["timestamp_seconds(id) t", "map('k', id) m", "struct(id, 's') s", "null twice", "1.5 twice"]
    rows = spark.range(7, numPartitions=1).selectExpr("array(if(id = 6, double('nan'), id)) `a.b`", *others)
    rows = rows.select("*", array_to_vector("`a.b`").alias("vector", metadata={"kept": True}))
    terms = {"feature_columns": ["a.b"], "label_columns": ["y"], "output_types": ["double"], "batch_size": 3}
    model = TorchModel(model=torch.nn.ReLU(), **terms)
    transformed = model.transform(df=rows)
    assert transformed.schema.fields[:-1] == rows.schema.fields
    got = transformed.collect()
    assert str([row[:-1] for row in got]) == str([row[:] for row in rows.collect()])
    np.testing.assert_array_equal([row[-1] for row in got], [0, 1, 2, 3, 4, 5, np.nan])
    with pytest.raises(PythonException, match=r"column 'a\.b' has nulls"):
        model.transform(dataset=spark.sql("select array(double(null)) `a.b`")).collect()
    with pytest.raises(TypeError, match="give one DataFrame"):
        model.transform(rows, dataset=rows)


def test_validation_weights_and_metrics(spark, tmp_path):
    """Each epoch ends before its second backward pass, and the store keeps no checkpoint."""
    terms = {"store": Store.create(tmp_path, save_runs=False), "backward_passes_per_step": 2}
    stage = estimator(tmp_path, num_proc=2, validation="late", sample_weight_col="weight", **terms)
    stage.setMetrics([lambda output, label: (output - label).abs().mean()])
    model = stage.fit(df=frame(spark), params={stage.epochs: 2}).setOutputCols(["a.b"])
    expected = alone(stage, 2, slice(6), WEIGHTS)
    np.testing.assert_allclose(outputs(model.transform(frame(spark)), "a.b"), expected, atol=1e-5)
    assert model.getOptimizer() is None
    assert model.getHistory()[1]["validation"] == {
        "loss": pytest.approx(((expected - Y)[:, 0] ** 2 * WEIGHTS)[6:].mean(), abs=1e-5),
        "all_metrics": [{"y": pytest.approx(abs(expected - Y)[6:].mean(), abs=1e-5)}],
    }


def test_a_run_that_has_failed_is_finished_and_a_finished_one_goes_on(spark, tmp_path):
    calls = []

    def failing(output, label):
        calls.append(1)
        assert len(calls) < 3, "the third epoch"
        return torch.nn.functional.mse_loss(output, label)

    with pytest.raises(RuntimeError, match="the third epoch"):
        estimator(tmp_path, num_proc=2, run_id="run", loss=failing).fit(frame(spark))
    stage = estimator(tmp_path, num_proc=3, run_id="run")
    assert len(stage.fit_on_parquet(dataset_idx=0).getHistory()) == 3
    model = stage.fit(dataset=frame(spark), params={stage.num_proc: 1})
    assert [each["epoch"] for each in model.getHistory()] == list(range(6))
    np.testing.assert_allclose(model.getModel()(torch.tensor(X).float()).detach(), alone(stage, 6), atol=1e-5)
    assert sorted(path.name for path in (tmp_path / "the store").iterdir()) == [
        "intermediate_train_data.0",
        "runs",
    ]


def test_classes_as_doubles_a_lazy_model_odd_names_and_a_search(spark, tmp_path):
    rows = spark.range(18).selectExpr("int(id % 2) as `a.b`", "double(id % 2) as `la``bel`")
    model = torch.nn.Sequential(torch.nn.LazyLinear(2), torch.nn.BatchNorm1d(2))
    terms = {
        "model": model,
        "feature_cols": ["a.b"],
        "label_cols": ["la`bel"],
        "loss": torch.nn.CrossEntropyLoss(),
    }
    optimizer = torch.optim.SGD(model.parameters(), lr=np.float64(1))
    stage = estimator(
        tmp_path, num_proc=2, run_id="run", optimizer=optimizer, batch_size=np.int64(8), **terms
    )
    (trained,) = stage.setEpochs(30).fit(rows, [{}])
    assert trained.getRunId().startswith("run/")
    assert all(row[2].toArray().argmax() == row[1] for row in trained.transform(rows).collect())


def test_a_resumed_run_has_the_estimators_settings_or_says_why_not(spark, tmp_path):
    shutil.copytree(STORED / "runs", tmp_path / "the store" / "runs")
    stage = estimator(tmp_path, num_proc=1, run_id="run")
    expected = alone(stage, 3)
    stage.getOptimizer().param_groups[0]["lr"] = 0
    np.testing.assert_allclose(
        stage.fit(frame(spark)).getModel()(torch.tensor(X).float()).detach(), expected, atol=1e-5
    )
    with pytest.raises(RuntimeError, match=r"run_id='run' does not fit.*its optimizer is Adam, not SGD"):
        stage.setOptimizer(torch.optim.SGD(stage.getModel().parameters())).fit_on_parquet(dataset_idx=0)


def test_what_the_first_release_has_stored(spark, tmp_path):
    """The files are those of estimator(run_id="run"), after its fit."""
    shutil.copytree(STORED / "runs", tmp_path / "the store" / "runs")
    stage = estimator(tmp_path, num_proc=1, run_id="run")
    saved = PipelineModel.load(str(STORED / "pipeline"))
    np.testing.assert_allclose(outputs(saved.transform(frame(spark))), alone(stage, 3), atol=1e-5)
    assert (len(saved.stages[0].getHistory()), saved.stages[0].getOptimizer()) == (3, None)
    frame(spark).write.parquet(stage.getStore().get_train_data_path())
    np.testing.assert_allclose(
        outputs(stage.fit_on_parquet().transform(frame(spark))), alone(stage, 6), atol=1e-5
    )


def test_an_estimator_that_the_first_release_has_saved_opens_whole(spark, tmp_path):
    """Its store is HDFSStore("hdfs:///store", "/rows", host="node", port=8020)."""
    stage = TorchEstimator.load(str(STORED / "estimator"))
    np.testing.assert_allclose(alone(stage, 2), alone(estimator(tmp_path), 2), atol=1e-6)
    store = stage.getStore()
    assert (store.get_train_data_path(), store.get_runs_path()) == ("hdfs:///rows", "hdfs:///store/runs")
    assert store.storage_options == {"host": "node", "port": 8020}
    assert (stage.getBackend().num_processes(), stage.getEpochs(), stage.getValidation()) == (2, 3, "late")
    assert type(stage.getLoss()) is torch.nn.MSELoss
    assert stage.getGradientCompression() is horovod.torch.Compression.fp16


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"data_module": object}, NotImplementedError, "does not support `data_module`"),
        ({"reader_pool_type": "process"}, NotImplementedError, "does not support `reader_pool_type`"),
        ({"train_minibatch_fn": print}, NotImplementedError, "does not support `train_minibatch_fn`"),
        ({"batchsize": 1}, TypeError, "no parameter `batchsize`; did you mean `batch_size`"),
        ({"num_proc": 1, "backend": SparkBackend(1)}, ValueError, "`num_proc` and `backend` exclude"),
        ({"loss_constructors": [torch.nn.MSELoss]}, ValueError, "`loss` and `loss_constructors` exclude"),
        ({"store": None}, ValueError, "needs `store`"),
        ({"batch_size": 0}, ValueError, "`batch_size` must be a whole number"),
        ({"validation": 1.5}, ValueError, "`validation` is a fraction below 1"),
        ({"label_cols": ["z"]}, ValueError, "there is no column 'z'; the DataFrame has 'id'"),
        ({"input_shapes": [-1, 3]}, ValueError, "`input_shapes` must be a list with an entry for each"),
        ({"optimizer": torch.optim.SGD}, TypeError, "`optimizer` is the class SGD"),
        ({"model": torch.nn.Linear(3, 1)}, ValueError, "parameters that are not the model's"),
        ({"run_id": "../other"}, ValueError, "run_id names a folder within"),
    ],
)
def test_what_is_refused(spark, tmp_path, values, error, message):
    with pytest.raises(error, match=message):
        estimator(tmp_path, **values).fit(spark.createDataFrame([], "id int, vector array<float>, y double"))


def test_a_checkpoint_that_cannot_be_read_is_left_alone(spark, tmp_path):
    stage = estimator(tmp_path, run_id="run")
    store = stage.getStore()
    store.write_text(store.get_checkpoint_path("run"), "of something else")
    with pytest.raises(ValueError, match=r"cannot resume from .*checkpoint.*use another run_id"):
        stage.fit_on_parquet()
    assert store.read(store.get_checkpoint_path("run")) == b"of something else"
