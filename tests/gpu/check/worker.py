"""Runs the named cases in a worker, and says of each that it has passed. The first failure ends the job.

usage: worker.py [--set-device] [--undo=MEND] MODULE.CASE...
"""

import argparse
import faulthandler
import importlib
import json

import torch

import gpu
import roundel.torch as hvd
from roundel.torch import gradient_changes, streams, tensors

# For showing that the cases notice.
UNDOINGS = {
    "waiting-stream": lambda: setattr(streams.Streams, "current", lambda self, device: 0),
    "own-gpu": lambda: setattr(tensors.Tensors, "_gpu_device", lambda self: "cuda"),
    "no-look-at-values": lambda: setattr(
        gradient_changes.GradientWatch,
        "has_changed",
        lambda self: not torch.allclose(self._gradient, self._gradient),
    ),
    "no-wait-for-buckets": lambda: setattr(
        streams.Streams, "completion", lambda self: streams.Completion.WHEN_DONE
    ),
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--set-device", action="store_true")
    parser.add_argument("--undo", choices=UNDOINGS)
    parser.add_argument("cases", nargs="+")
    arguments = parser.parse_args()
    if arguments.undo:
        UNDOINGS[arguments.undo]()
    if arguments.set_device:
        torch.cuda.set_device(gpu.DEVICE)
    hvd.init()
    for name in arguments.cases:
        faulthandler.dump_traceback_later(150, exit=True)
        module, _, case = name.partition(".")
        try:
            outcome = {"outcome": "passed", **(getattr(importlib.import_module(module), case)() or {})}
        except gpu.NotHere as reason:
            outcome = {"outcome": "skipped", "reason": str(reason)}
        hvd.barrier()
        if hvd.rank() == 0:
            print("case:", json.dumps({"name": name, **outcome}))


main()
