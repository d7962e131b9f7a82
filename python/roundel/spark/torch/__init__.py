"""Spark ML's estimator for PyTorch."""

from roundel.spark.torch.estimator import TorchEstimator, TorchModel

__all__ = ["TorchEstimator", "TorchModel"]
