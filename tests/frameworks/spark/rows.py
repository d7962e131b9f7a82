"""Rows for the estimators' tests."""

import numpy as np
from pyspark.ml.linalg import Vectors

_random = np.random.default_rng(0)
X = _random.normal(size=(12, 3)).astype("float32") * [1, 0, 1]
Y = _random.normal(size=(12, 1))
WEIGHTS = _random.uniform(size=12)


def frame(spark):
    """`vector` is X, dense in some rows and sparse in others. Rows from 6 on are `late`."""
    vectors = [Vectors.dense(x) if i % 2 else Vectors.sparse(3, [0, 2], x[::2]) for i, x in enumerate(X)]
    rows = [(i, *X[i].tolist(), vectors[i], float(Y[i, 0]), float(WEIGHTS[i]), i >= 6) for i in range(12)]
    return spark.createDataFrame(rows, ["id", "a", "b", "c", "vector", "y", "weight", "late"])


def outputs(transformed, name="y__output"):
    return np.array([row[name] for row in sorted(transformed.collect())]).reshape(12, -1)
