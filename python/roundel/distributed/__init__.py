"""A back end for torch.distributed. PyTorch finds it by its entry points, so programs import nothing."""
