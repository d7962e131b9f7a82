"""What Lightning asks about the cluster. The launcher has started the processes, and knows their ranks."""

import os
from typing import TYPE_CHECKING

from roundel.common import basics, other_launchers

if TYPE_CHECKING:
    from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
else:
    ClusterEnvironment = object  # strategy_class() adds that of the program's package.


class Environment(ClusterEnvironment):
    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return os.environ.get("MASTER_ADDR", "127.0.0.1")

    @property
    def main_port(self) -> int:
        return int(os.environ.get("MASTER_PORT", "0"))

    @staticmethod
    def detect() -> bool:
        return other_launchers.is_worker()

    def world_size(self) -> int:
        return basics.size()

    def global_rank(self) -> int:
        return basics.rank()

    def local_rank(self) -> int:
        return basics.local_rank()

    def node_rank(self) -> int:
        return int(os.environ.get("GROUP_RANK") or os.environ.get("HOROVOD_CROSS_RANK", "0"))

    def set_world_size(self, size: int) -> None:
        pass

    def set_global_rank(self, rank: int) -> None:
        pass
