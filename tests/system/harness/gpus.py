"""GPUs and NUMA nodes for hosts that have none, through the stand-in for NVML of tests/nvml/."""

import ctypes
import functools
import json
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.paths import BUILD, ROOT

LIBRARIES = BUILD / "tests" / "nvml" / "lib"

# Statuses of NVML.
NO_PERMISSION, NO_DRIVER, GPU_IS_LOST, VERSION_MISMATCH = 4, 9, 15, 18


@functools.cache
def hide_real_gpus() -> dict[str, str]:
    """The variables under which this machine is one without GPUs. None are needed if it has no NVML."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return {}
    return {"CUDA_VISIBLE_DEVICES": ""}


def gpu_check(folder: Path, *arguments: object) -> list[dict[str, object]]:
    """The cases of scripts/gpu-check on the stand-in for CUDA and NCCL."""
    results = folder / "results.json"
    command = [ROOT / "scripts" / "gpu-check", "--stand-in", "--json", results, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=470)
    assert results.exists(), done
    cases = json.loads(results.read_text())["cases"]
    assert done.returncode == any(case["outcome"] == "FAILED" for case in cases), done
    return cases


@dataclass(frozen=True)
class Gpu:
    bus: int
    name: str = "NVIDIA H100"
    status: int = 0  # Of asking for its handle.
    instances: Sequence[str] = ()  # Their UUIDs. With any, it is in MIG mode.
    uncorrectable_errors: int = 0


class Gpus:
    """Says what each host has. Jobs see that if they get `env`, and `show_all` ahead of the launcher."""

    here = socket.gethostname()
    show_all = ("env", "--unset=CUDA_VISIBLE_DEVICES", "--unset=CUDA_DEVICE_ORDER", "--unset=OMP_NUM_THREADS")

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.env = {
            "LD_LIBRARY_PATH": str(LIBRARIES),
            "NVML_STAND_IN": str(folder),
            "ROUNDEL_NCCL_LIBRARY": str(LIBRARIES / "libnccl_version.so"),
        }

    def give(
        self, host: str, gpus: int | Sequence[Gpu], init: int | str = 0, nccl: int | str = 22809
    ) -> None:
        """`init` is the status of nvmlInit, or "hang" or "crash". A host given nothing has no driver."""
        lines = [f"init {init}", "driver 999.1.2 99010", f"nccl {nccl}"]
        for gpu in [Gpu(0x1A + index) for index in range(gpus)] if isinstance(gpus, int) else gpus:
            uuid = self.uuid(host, gpu.bus)
            lines.append(f"gpu {gpu.bus} {gpu.status} {int(bool(gpu.instances))} {uuid} {gpu.name}")
            lines.append(f"errors {gpu.uncorrectable_errors}")
            lines += [f"instance {instance}" for instance in gpu.instances]
        (self._folder / host).write_text("\n".join(lines) + "\n")

    @staticmethod
    def uuid(host: str, bus: int) -> str:
        return f"GPU-{bus:02x}000000-0000-0000-0000-{host.encode().hex()[:12]:0>12}"

    def calls(self, host: str) -> list[str]:
        """Each "init", "shutdown" and "hang" that NVML has seen there."""
        log = self._folder / f"{host}.log"
        return log.read_text().splitlines() if log.exists() else []

    def breaches(self) -> list[str]:
        lines = (line for log in self._folder.glob("*.log") for line in log.read_text().splitlines())
        return [line for line in lines if line.startswith("breach")]

    def numa_script(self, cores_by_node: Sequence[str], node_by_bus: Mapping[int, int]) -> str:
        """A shell script that shows these nodes in /sys. Run it in a mount namespace of the test's own."""
        files = {"node/has_cpu": f"0-{len(cores_by_node) - 1}"}
        files |= {f"node/node{node}/cpulist": cores for node, cores in enumerate(cores_by_node)}
        files |= {f"bus/pci/devices/0000:{bus:02x}:00.0/numa_node": node for bus, node in node_by_bus.items()}
        sysfs = self._folder / "sys"
        for name, text in files.items():
            (sysfs / name).parent.mkdir(parents=True, exist_ok=True)
            (sysfs / name).write_text(f"{text}\n")
        return f"mount --bind '{sysfs}/node' /sys/devices/system/node; mount --bind '{sysfs}/bus' /sys/bus"
