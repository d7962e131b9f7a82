"""Horovod's API for MXNet."""

from roundel.common.exceptions import HorovodInternalError as HorovodInternalError
from roundel.mxnet.compression import Compression as Compression
from roundel.mxnet.functions import *  # noqa: F403
from roundel.mxnet.mpi_ops import *  # noqa: F403
from roundel.mxnet.optimizer import DistributedOptimizer as DistributedOptimizer
from roundel.mxnet.trainer import DistributedTrainer as DistributedTrainer
