"""The worker of `bench/chaos training`, on a GPU."""

import os

import stand_in
import torch

import chaos_loop
import gpu

# Or else two undisturbed runs would differ too.
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(not stand_in.IS_USED)
with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
    torch.cuda.set_device(gpu.DEVICE)
    chaos_loop.main(gpu.DEVICE)
