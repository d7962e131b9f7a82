"""Spark ML's estimator for Keras. No Keras is imported until a model says which it needs."""

from roundel.spark.keras.estimator import KerasEstimator, KerasModel

__all__ = ["KerasEstimator", "KerasModel"]
