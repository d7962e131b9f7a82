"""A Spark ML pipeline with an estimator of Horovod's.

spark-submit --master 'local[2]' train_spark.py --store /shared/folder
"""

import argparse

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from horovod.spark.common.store import Store
from horovod.spark.torch import TorchEstimator
from pyspark.ml import Pipeline
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession, functions

import fashion_mnist
import torch_parts

parser = argparse.ArgumentParser(description="Trains a small network on Fashion-MNIST.")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--store", required=True, help="a folder that the driver and all executors have")
parser.add_argument("--rows", type=int, default=60_000, help="how many to train on")
parser.add_argument("--run-id", help="to resume that run")
options = parser.parse_args()

spark = SparkSession.builder.appName("fashion-mnist").getOrCreate()
store = Store.create(options.store)


def frame_of(part: str, rows: int) -> DataFrame:
    images, labels = (each[:rows] for each in fashion_mnist.load(part))
    path = f"{store.prefix_path}/{part}.parquet"
    store.fs.makedirs(store.prefix_path, exist_ok=True)
    table = pa.table({"pixels": list(images), "label": labels})
    pq.write_table(table, path, row_group_size=1000)
    return spark.read.parquet(path)


model = torch_parts.network()
estimator = TorchEstimator(
    num_proc=2,
    store=store,
    run_id=options.run_id,
    model=model,
    optimizer=torch.optim.Adam(model.parameters(), lr=1e-3),
    loss=torch.nn.CrossEntropyLoss(),
    feature_cols=["pixels"],
    label_cols=["label"],
    validation=0.1,
    batch_size=64,
    epochs=options.epochs,
)
pipeline = Pipeline(stages=[estimator]).fit(frame_of("train", options.rows))
predicted = pipeline.transform(frame_of("t10k", options.rows))
scores = vector_to_array("label__output")
is_right = scores[functions.col("label")] == functions.array_max(scores)
print(f"test accuracy: {predicted.select(functions.avg(is_right.cast('int'))).first()[0]:.3f}")
