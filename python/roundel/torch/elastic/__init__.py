"""Elastic training with PyTorch."""

from roundel.common.elastic import ObjectState, State, run
from roundel.torch.elastic.sampler import ElasticSampler
from roundel.torch.elastic.state import TorchState

__all__ = ["ElasticSampler", "ObjectState", "State", "TorchState", "run"]
