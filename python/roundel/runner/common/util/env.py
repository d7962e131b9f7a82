"""What a launcher's variables say of this process."""

import os

_RANK_AND_SIZE = (
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)


def get_env_rank_and_size() -> tuple[int, int]:
    """It needs no init(). With no launcher it gives (0, 1)."""
    for rank, size in _RANK_AND_SIZE:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
        if rank in os.environ or size in os.environ:
            raise RuntimeError(f"only one of {rank} and {size} is set; set both, or neither")
    return 0, 1
