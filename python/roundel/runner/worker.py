"""The worker of `run`. The function comes on standard input, and the result leaves in marked lines."""

import base64
import os
import pickle
import sys

import cloudpickle

# Well below the length at which the launcher may break a line.
_BYTES_A_LINE = 30_000


def main() -> None:
    mark, sys.path[:0] = pickle.load(sys.stdin.buffer)
    func, args, kwargs = pickle.load(sys.stdin.buffer)
    with os.fdopen(os.dup(1), "wb") as output:
        result = cloudpickle.dumps(func(*args, **kwargs))
        sys.stdout.flush()
        # An empty piece ends it. In an elastic job the variable follows the rank.
        for start in (*range(0, len(result), _BYTES_A_LINE), len(result)):
            piece = base64.b64encode(result[start : start + _BYTES_A_LINE])
            output.write(b"%b%b:%b\n" % (mark, os.environb[b"HOROVOD_RANK"], piece))
            output.flush()


if __name__ == "__main__":
    main()
