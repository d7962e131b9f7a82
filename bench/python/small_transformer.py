"""The language model of bench/chaos and of the elastic cases of bench/compare, and its parallel forms."""

import torch
import torch.distributed as dist
from torch import nn

VOCABULARY, LENGTH = 256, 32


class Transformer(nn.Module):
    """It has 135,000 parameters by default, and the same weights in every process."""

    def __init__(self, width: int = 64, layers: int = 2, dropout: float = 0.1) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.tokens = nn.Embedding(VOCABULARY, width)
            self.positions = nn.Parameter(torch.randn(LENGTH, width))
            self.blocks = nn.ModuleList(
                nn.TransformerEncoderLayer(width, 4, 4 * width, dropout, batch_first=True, norm_first=True)
                for _ in range(layers)
            )
            self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The mean loss of predicting each token from those before it."""
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH, tokens.device, self.positions.dtype)
        hidden = self.tokens(tokens[:, :-1]) + self.positions
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), tokens[:, 1:].flatten())


def sequences(count: int, seed: int) -> torch.Tensor:
    return torch.randint(VOCABULARY, (count, LENGTH + 1), generator=torch.Generator().manual_seed(seed))


def parallelize(model: Transformer, layout: str, keeps_buckets: bool = False) -> nn.Module:
    """`layout` is ddp, fsdp2 or hsdp. The last shards over pairs of ranks, unless their number is odd."""
    if layout == "ddp":
        return nn.parallel.DistributedDataParallel(model, find_unused_parameters=keeps_buckets)
    # Only here, so that a job with DDP does not pay for these imports.
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    device, size = model.positions.device.type, dist.get_world_size()
    if layout == "fsdp2":
        mesh = init_device_mesh(device, (size,))
    else:
        shape = (size, 1) if size % 2 else (size // 2, 2)
        mesh = init_device_mesh(device, shape, mesh_dim_names=("replicate", "shard"))
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh)
    return model
