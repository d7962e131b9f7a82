"""The cases, each with its target."""

import dataclasses
from collections.abc import Mapping

from comparison import tuning
from comparison.case import Case, Point
from comparison.collective_cases import REWRITTEN, BusyCase, CollectiveCase, DelayedCase, ShapedCase
from comparison.commit_cases import ShardedCommitCase, UpdateCase
from comparison.footprint_cases import MemoryCase, RestCase
from comparison.kill_cases import NEXT_STEP, RESTARTS, TORCHFT, UNDISTURBED, KillCase
from comparison.launch_cases import LaunchCase, OutputCase, ScalingCase
from comparison.layout import Layout
from comparison.libraries import OPEN_MPI, ROUNDEL, Library
from comparison.python_cases import (
    BUSY,
    HOROVOD,
    JOIN,
    STEP,
    TORCHRUN,
    TensorFlowCase,
    TorchBackendCase,
    TorchCase,
    TorchRecoveryCase,
)
from comparison.recovery_cases import CutOffCase, RecoveryCase
from comparison.sizes import GIB, KIB, MIB

_PAIR = Layout(slots=2)
_TCP_PAIR = Layout(hosts=2)

_ALLREDUCES = {form: f"allreduce/{form}" for form in ("in-place", "out-of-place")}
_IN_PLACE = {"in-place": "allreduce/in-place"}
_OTHER_OPERATIONS = {name: name for name in ("broadcast", "allgather", "reducescatter", "alltoall")}
_MIDDLE_SIZES = (64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB)
_EVERY_SIZE = (8, 64, 256, KIB, 4 * KIB, 16 * KIB, *_MIDDLE_SIZES, 64 * MIB)


def _also_rewritten(forms: Mapping[str, str]) -> dict[str, str]:
    return {form + how: workload + how for form, workload in forms.items() for how in ("", REWRITTEN)}


def _level(_: Point) -> float:
    return 1.0


def _allreduce_target(point: Point) -> float | None:
    assert point.size is not None
    if point.size < 64 * KIB:
        return 1.0
    if point.size <= 16 * MIB:
        return 2.5
    return 1.5 if point.size == 128 * MIB else 1.0


def _shared_target(point: Point) -> float | None:
    assert point.size is not None
    return 4.0 if 64 * KIB <= point.size <= 16 * MIB else None


def _tcp_target(point: Point) -> float | None:
    assert point.size is not None
    return 1.25 if point.size >= 16 * MIB else 1.0


_COLLECTIVE_CASES = (
    CollectiveCase(
        name="allreduce",
        title="float32 sum, 2 ranks of one host",
        layout=_PAIR,
        rounds=5,
        forms=_also_rewritten(_ALLREDUCES),
        sizes=_EVERY_SIZE,
        tuning=tuning.for_allreduce,
        beside_copy=True,
        target=_allreduce_target,
    ),
    CollectiveCase(
        name="shared",
        title="float32 sum in buffers from roundel_alloc or MPI_Alloc_mem, 2 ranks of one host",
        layout=_PAIR,
        rounds=5,
        forms={form: f"{workload}/shared" for form, workload in _ALLREDUCES.items()},
        sizes=_MIDDLE_SIZES,
        tuning=tuning.for_allreduce,
        beside_copy=True,
        target=_shared_target,
    ),
    CollectiveCase(
        name="tcp",
        title="float32 sum, 2 hosts with a rank each",
        layout=_TCP_PAIR,
        rounds=3,
        forms=_also_rewritten(_ALLREDUCES),
        sizes=_EVERY_SIZE,
        tuning=tuning.for_allreduce,
        target=_tcp_target,
    ),
    CollectiveCase(
        name="four",
        title="float32 sum, 4 ranks of one host",
        layout=Layout(slots=4),
        rounds=3,
        forms=_IN_PLACE,
        sizes=(8, KIB, 64 * KIB, MIB, 16 * MIB),
        tuning=tuning.for_allreduce,
        target=_level,
    ),
    CollectiveCase(
        name="2+2",
        title="float32 sum, 2 hosts with 2 ranks each",
        layout=Layout(hosts=2, slots=2),
        rounds=3,
        forms=_also_rewritten(_IN_PLACE),
        sizes=_EVERY_SIZE,
        tuning=tuning.for_allreduce,
        target=_tcp_target,
    ),
    CollectiveCase(
        name="operations",
        title="the other operations, 2 ranks of one host",
        layout=_PAIR,
        rounds=5,
        forms=_also_rewritten(_OTHER_OPERATIONS),
        sizes=_EVERY_SIZE,
        tuning=tuning.for_other_operations,
        target=_level,
    ),
    CollectiveCase(
        name="operations-tcp",
        title="the other operations, 2 hosts with a rank each",
        layout=_TCP_PAIR,
        rounds=3,
        forms=_also_rewritten(_OTHER_OPERATIONS),
        sizes=_EVERY_SIZE,
        tuning=tuning.for_other_operations,
        target=_level,
    ),
    DelayedCase(
        name="delayed",
        title="float32 sum, 16 hosts with a rank each, 1 ms from any to any other",
        layout=Layout(hosts=16, delay_microseconds=1000),
        rounds=3,
        forms=_also_rewritten(_IN_PLACE),
        sizes=(8, 64, 512, 4 * KIB, 16 * KIB, *_MIDDLE_SIZES),
        tuning=tuning.for_delayed_links,
        target=_level,
    ),
    BusyCase(
        name="busy",
        title="float32 sum, 2 ranks of one host, beside as many busy processes as cores",
        layout=_PAIR,
        rounds=3,
        forms={"out-of-place": "allreduce/out-of-place/sustained"},
        sizes=(8, 4 * KIB, 64 * KIB, MIB),
        tuning=tuning.for_busy_cores,
        target=_level,
        most_of_passive=1.5,
    ),
    CollectiveCase(
        name="async",
        title="200 named sums under way at once, against MPI_Iallreduce, 2 ranks of one host",
        layout=_PAIR,
        rounds=5,
        forms={"200 tensors": "allreduce/200-async"},
        sizes=(4 * KIB,),
        resizable=False,
        tuning=tuning.for_many_tensors,
        target=lambda _: 2.0,
    ),
    ShapedCase(
        name="shaped",
        title="float32 sum, 4 hosts on links of 1 Gbit/s",
        layout=Layout(hosts=4, link_bits_per_second=10**9),
        rounds=1,
        forms=_IN_PLACE,
        sizes=(64 * MIB,),
        tuning=tuning.for_slow_links,
        least_percent_of_link=90,
    ),
)

_PLACES = (("", "2 ranks of one host", _PAIR), ("-tcp", "2 hosts with a rank each", _TCP_PAIR))

_FOOTPRINT_CASES = (
    *(
        MemoryCase(
            name=f"memory{suffix}",
            title=f"a worker's peak memory beyond its tensors, {where}",
            layout=layout,
            rounds=1,
            forms={"allreduce in-place": "allreduce/in-place", "allreduce": "allreduce/out-of-place"}
            | _OTHER_OPERATIONS,
            sizes=(256 * MIB,),
            most_mebibytes=64,
        )
        for suffix, where, layout in _PLACES
    ),
    *(
        RestCase(
            name=f"rest{suffix}",
            title=f"the CPU time of a whole job that is idle or waits for a rank, {where}",
            layout=layout,
            rounds=1,
            seconds=2,
            most_percent_of_core=1,
        )
        for suffix, where, layout in _PLACES
    ),
)

_LAUNCH_CASES = (
    LaunchCase(
        name="start",
        title="start, one allreduce and exit, -np 2",
        layout=_PAIR,
        rounds=5,
        command=lambda library: [library.timing_program(), "once"],
        expected_output="reduced over 2 ranks",
        rivals=(OPEN_MPI,),
        target=lambda _: 5.0,
    ),
    LaunchCase(
        name="no-op",
        title="a program that does nothing, -np 8",
        layout=Layout(slots=8),
        rounds=9,
        command=lambda _: ["true"],
        rivals=(OPEN_MPI,),
        target=_level,
    ),
    ScalingCase(
        name="hosts",
        title="echo on 4 to 64 hosts of this machine, beside as many ranks of one host",
        layout=Layout(),
        rounds=3,
        host_counts=(4, 8, 16, 32, 64),
        rivals=(OPEN_MPI,),
    ),
    OutputCase(
        name="output",
        title="tagged lines of 100 B from 2 workers",
        layout=_PAIR,
        rounds=1,
        sizes=(GIB,),
        libraries=(ROUNDEL, OPEN_MPI),
        rivals=(OPEN_MPI,),
        most_launcher_megabytes=100,
        target=_level,
    ),
)

_RECOVERY = RecoveryCase(
    name="recovery",
    title="an elastic job of 4 hosts: its worst standstill beyond the allowance, against Open MPI's start",
    layout=Layout(slots=4),
    rounds=1,
    tries=20,
    slow_tries=5,
    state_megabytes=1000,
    libraries=(ROUNDEL, OPEN_MPI),
    rivals=(OPEN_MPI,),
    target=lambda _: 5.0,
)

_CUT_OFF = CutOffCase(
    name="cut-off",
    title="an elastic job that loses a host's link: its worst standstill beyond the host timeout, likewise",
    layout=Layout(hosts=4, slots=1),
    rounds=1,
    tries=5,
    libraries=(ROUNDEL, OPEN_MPI),
    rivals=(OPEN_MPI,),
    target=lambda _: 5.0,
)


def _torch_case(rival: Library, small: float, large: float) -> TorchCase:
    return TorchCase(
        name=f"torch-{rival.name}",
        title=f"PyTorch on 2 ranks, beside {rival.title}: a blocking sum, and a step of 25 M parameters",
        layout=Layout(slots=2),
        rounds=3,
        sizes=(8, 1 << 10, 16 << 20),
        libraries=(ROUNDEL, rival),
        rivals=(rival,),
        target=lambda point: 3.0 if point.form == STEP else small if (point.size or 0) <= 1 << 10 else large,
    )


# Each call's target at each of its sizes.
_CALL_TARGETS = {
    "all_reduce": {8: 15.0, MIB: 10.0, 16 * MIB: 8.0},
    "all_gather": {16 * MIB: 4.0},
    "reduce_scatter": {16 * MIB: 4.0},
    "send_recv": {8: 5.0},
}


def _backend_target(point: Point) -> float | None:
    assert point.form is not None
    if point.form.endswith(BUSY):
        return 1.0
    return 3.0 if point.size is None else _CALL_TARGETS[point.form].get(point.size)


def _backend_case(name: str, where: str, *suffixes: str) -> TorchBackendCase:
    forms = [form + suffix for suffix in suffixes for form in (*_CALL_TARGETS, "ddp", "fsdp2")]
    return TorchBackendCase(
        name=name,
        title=f"torch.distributed on 2 ranks: calls, and what DDP and FSDP2 add to a step, {where}",
        layout=_PAIR,
        rounds=3,
        forms={form: form for form in forms},
        call_sizes={call: tuple(targets) for call, targets in _CALL_TARGETS.items()},
        width=2048,  # 25 M parameters.
        libraries=(ROUNDEL, TORCHRUN),
        rivals=(TORCHRUN,),
        target=_backend_target,
    )


_DDP_KILLS = KillCase(
    name="kill-ddp",
    title="DDP on 3 hosts with a spare, beside torchrun with checkpoints and torchft",
    layout=Layout(slots=3),
    rounds=1,
    parallelism="ddp",
    seconds=60,
    period=12,
    libraries=(ROUNDEL, TORCHFT, RESTARTS),
    rivals=(TORCHFT,),
    target=lambda point: 3.0 if point.form == NEXT_STEP else None,
    least_ratio_to_torchrun=100,
)

_ELASTIC_TORCH_CASES = (
    _DDP_KILLS,
    dataclasses.replace(
        _DDP_KILLS,
        name="kill-fsdp2",
        title="FSDP2 on 3 hosts with a spare, beside torchrun with torch.distributed.checkpoint",
        parallelism="fsdp2",
        libraries=(ROUNDEL, RESTARTS),
        rivals=(RESTARTS,),
        target=lambda _: 10.0,
        setup="test",
    ),
    dataclasses.replace(
        _DDP_KILLS,
        name="kills",
        title="as kill-ddp, for 5 minutes with a kill every 15 s, and beside an undisturbed run",
        seconds=300,
        period=15,
        libraries=(ROUNDEL, UNDISTURBED, TORCHFT, RESTARTS),
        least_percent_of_undisturbed=90,
    ),
    UpdateCase(
        name="update",
        title="update() and commit() at each step of DDP with 1 GB of state, 2 ranks of one host",
        layout=_PAIR,
        rounds=3,
        state_bytes=10**9,
        most_percent_of_step=1,
        most_percent_more_memory=2,
    ),
    ShardedCommitCase(
        name="sharded-commit",
        title="a commit of FSDP2 with 1 GB of state beside a bare transfer, 2 hosts with a rank each",
        layout=_TCP_PAIR,
        rounds=3,
        state_bytes=10**9,
        most_transfers=1.3,
    ),
)

# They need frameworks, and some need Horovod, so they run only when they are named.
PYTHON_CASES = (
    _backend_case("torch-backend", "quiet and busy", "", BUSY),
    _backend_case("torch-backend-quiet", "on quiet cores", ""),
    _backend_case("torch-backend-busy", "on busy cores", BUSY),
    _torch_case(TORCHRUN, 20.0, 8.0),
    _torch_case(HOROVOD, 50.0, 4.0),
    TensorFlowCase(
        name="tensorflow",
        title="TensorFlow on 2 ranks, beside Horovod: a step of 25 M parameters",
        layout=Layout(slots=2),
        rounds=3,
        libraries=(ROUNDEL, HOROVOD),
        rivals=(HOROVOD,),
        target=lambda _: 1.0,
    ),
    TorchRecoveryCase(
        name="torch-recovery",
        title="an elastic PyTorch job of 3 hosts, beside torchrun: its standstill",
        layout=Layout(),
        rounds=3,
        libraries=(ROUNDEL, TORCHRUN),
        rivals=(TORCHRUN,),
        target=lambda point: 20.0 if point.form == JOIN else 50.0,
    ),
    *_ELASTIC_TORCH_CASES,
)

CASES: tuple[Case, ...] = (*_COLLECTIVE_CASES, *_FOOTPRINT_CASES, *_LAUNCH_CASES, _RECOVERY, _CUT_OFF)
