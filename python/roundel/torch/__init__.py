"""Horovod's API for PyTorch."""

import roundel.lightning as _lightning  # noqa: F401  For Trainer(strategy="horovod").
from roundel.common.exceptions import HorovodInternalError as HorovodInternalError
from roundel.torch import elastic as elastic
from roundel.torch.checkpoint import load as load
from roundel.torch.compression import Compression as Compression
from roundel.torch.functions import *  # noqa: F403
from roundel.torch.mpi_ops import *  # noqa: F403
from roundel.torch.optimizer import DistributedOptimizer as DistributedOptimizer
from roundel.torch.sync_batch_norm import SyncBatchNorm as SyncBatchNorm
