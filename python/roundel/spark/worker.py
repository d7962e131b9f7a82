"""The worker of a job on Spark. The function and its result pass through the task's folder."""

import os
import pickle
import sys
from pathlib import Path

import cloudpickle


def main() -> None:
    folder = Path(os.environ["ROUNDEL_SPARK_FOLDER"])
    result = folder / f"result.{os.environ['HOROVOD_RANK']}"
    with (folder / "call").open("rb") as call:
        sys.path[:0] = pickle.load(call)
        func, args, kwargs = pickle.load(call)
    result.write_bytes(cloudpickle.dumps(func(*args, **kwargs)))


if __name__ == "__main__":
    main()
