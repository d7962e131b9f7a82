"""The worker of a job on Spark. The function and its result pass through the task's folder."""

import json
import os
import pickle
import sys
from pathlib import Path

import cloudpickle

from roundel.spark import gpus


def main() -> None:
    folder = Path(os.environ["ROUNDEL_SPARK_FOLDER"])
    result = folder / f"result.{os.environ['HOROVOD_RANK']}"
    variables = json.loads((folder / "variables").read_text())[int(os.environ["HOROVOD_LOCAL_RANK"])]
    os.environ.update(variables)
    with (folder / "call").open("rb") as call:
        sys.path[:0] = pickle.load(call)
        func, args, kwargs = pickle.load(call)
    try:
        result.write_bytes(cloudpickle.dumps(func(*args, **kwargs)))
    finally:
        gpus.warn_if_left(variables)


if __name__ == "__main__":
    main()
