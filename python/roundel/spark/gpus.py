"""How workers get the GPUs that Spark has given their tasks."""

import os
import warnings
from collections.abc import Sequence

from pyspark import TaskContext

VISIBLE = "CUDA_VISIBLE_DEVICES"
_OWN = "ROUNDEL_SPARK_DEVICES"

SHARING_ADVICE = (
    "Spark has given one GPU to several of the job's tasks. Each worker of such a host sees only its own "
    "GPU, so choose it by get_available_devices() and not by local_rank(), and NCCL connects them through "
    "the network, which is slower. For a GPU to each worker, set spark.task.resource.gpu.amount to 1"
)


def get_available_devices() -> list[str]:
    """The GPUs of this task or worker, by the numbers that CUDA gives them in this process."""
    if (task := TaskContext.get()) is None:
        return os.environ.get(_OWN, "").split()
    return list(task.resources()["gpu"].addresses) if "gpu" in task.resources() else []


def own_device() -> int:
    """Where Spark does not schedule GPUs, a worker takes that of its local rank."""
    return int((get_available_devices() or [os.environ["HOROVOD_LOCAL_RANK"]])[0])


def are_shared(tasks: Sequence[Sequence[str]]) -> bool:
    addresses = [address for own in tasks for address in own]
    return len(set(addresses)) < len(addresses)


def variables_for(host: str, tasks: Sequence[Sequence[str]]) -> tuple[dict[str, str], list[dict[str, str]]]:
    """From the GPU addresses of a host's tasks: the variables of its agent, and those of each local rank."""
    if not all(tasks):
        return {}, [{} for _ in tasks]
    # In this order a job that has all of a host's GPUs sees them under their addresses.
    tasks = sorted(tasks, key=lambda own: (len(own[0]), own[0]))
    if not are_shared(tasks):
        firsts = [own[0] for own in tasks]
        return {VISIBLE: ",".join(firsts)}, [_showing([*firsts, *own[1:]], own) for own in tasks]
    # CUDA sees no GPU at all in a list that repeats one, so local ranks cannot lead to them, and the agent
    # must not bind workers by those. NCCL takes two ranks on a GPU only if they claim different hosts.
    return {VISIBLE: ""}, [
        _showing(own, own) | {"NCCL_HOSTID": f"{host}/{slot}", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        for slot, own in enumerate(tasks)
    ]


def _showing(visible: Sequence[str], own: Sequence[str]) -> dict[str, str]:
    return {VISIBLE: ",".join(visible), _OWN: " ".join(str(visible.index(address)) for address in own)}


def warn_if_left(variables: dict[str, str]) -> None:
    """For a function that has taken the numbers of get_available_devices() for addresses on the host."""
    if _OWN not in variables:
        return
    visible = variables[VISIBLE].split(",")
    own = [visible[int(number)] for number in variables[_OWN].split()]
    now = os.environ.get(VISIBLE, "")
    if now != variables[VISIBLE] and not set(now.split(",")) <= {*own, "", "-1"}:
        warnings.warn(
            f"the function has set {VISIBLE} to {now}, but Spark has given its task GPU {','.join(own)}; "
            "leave that variable alone, and choose among the visible GPUs by get_available_devices()",
            RuntimeWarning,
            stacklevel=1,
        )
