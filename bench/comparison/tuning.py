"""The configurations in which the peers run each kind of collective case."""

import dataclasses
import math
from collections.abc import Mapping

from comparison.build_folder import bench_program
from comparison.layout import Layout
from comparison.libraries import OPEN_MPI, Library, Variant
from comparison.sizes import GIB, KIB, MIB

# Each variant's variables, by its name.
_Choices = Mapping[str, Mapping[str, str]]


def _open_mpi(**settings: object) -> dict[str, str]:
    return {f"OMPI_MCA_{name}": str(value) for name, value in settings.items()}


def _algorithm(name: str) -> dict[str, str]:
    return _open_mpi(coll_tuned_use_dynamic_rules=1, coll_tuned_allreduce_algorithm=name)


def _mpich(**settings: object) -> dict[str, str]:
    chosen = {"device_collectives": "none", **settings}
    return {f"MPIR_CVAR_{name.upper()}": str(value) for name, value in chosen.items()}


# Both MPIs allocate scratch memory in each call. By default glibc would map and unmap it each time.
_KEEP_SCRATCH = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 * GIB)}

_HUGE_SCRATCH_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_UCX = _open_mpi(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any") | _HUGE_SCRATCH_PAGES

_RING = _algorithm("segmented_ring") | _open_mpi(coll_tuned_allreduce_algorithm_segmentsize=MIB)
_LINEAR = _algorithm("basic_linear")
_DOUBLING = _algorithm("recursive_doubling")
_SCATTER = _mpich(allreduce_intra_algorithm="reduce_scatter_allgather")

# Within a host: through shared memory, in place of cross-memory attach.
_COPY = _open_mpi(btl_vader_single_copy_mechanism="none", btl_vader_max_send_size=256 * KIB)
_EAGER_ON_HOST = _open_mpi(btl_vader_eager_limit=65 * KIB, btl_vader_max_send_size=65 * KIB)
_UCX_COPY = {"UCX_TLS": "posix,self"}

# Between hosts: in large pieces, with no handshake first.
_EAGER = _open_mpi(
    btl_tcp_eager_limit=4 * MIB, btl_tcp_rndv_eager_limit=4 * MIB, btl_tcp_max_send_size=4 * MIB
)
_UCX_EAGER = {"UCX_TCP_TX_SEG_SIZE": "256K", "UCX_TCP_RX_SEG_SIZE": "256K", "UCX_RNDV_THRESH": "inf"}


def _variants(
    library: Library,
    layout: Layout,
    open_mpi: _Choices,
    mpich: _Choices,
    *,
    bind: bool = True,
    yields: bool = False,
) -> list[Variant]:
    # Each of several hosts already has its own cores. A launcher would bind all their ranks to the first.
    bind = bind and not layout.crowded and not layout.addresses
    yields = yields or layout.crowded
    common = dict(_KEEP_SCRATCH)
    if library is OPEN_MPI:
        choices, options = open_mpi, ["--bind-to", "core" if bind else "none"]
        options += ["--mca", "mpi_yield_when_idle", "1"] if yields else []
    else:
        choices, options = mpich, ["-bind-to", "core"] if bind else []
        common |= {"LD_PRELOAD": bench_program("libmpich_yield.so")} if yields else {}
    return [Variant(name, options, common | dict(more)) for name, more in choices.items()]


def _for_small_sizes(library: Library, layout: Layout, open_mpi: _Choices) -> list[Variant]:
    variants = _variants(library, layout, open_mpi, {})
    return [dataclasses.replace(variant, most_bytes=64 * KIB) for variant in variants]


def for_allreduce(library: Library, layout: Layout) -> list[Variant]:
    open_mpi: dict[str, dict[str, str]] = {"stock": {}}
    mpich: dict[str, dict[str, str]] = {"stock": {}}
    small = {"doubling": _DOUBLING | _EAGER | _EAGER_ON_HOST}
    if layout.addresses:
        open_mpi |= {"ring": _RING | _EAGER, "ucx": _UCX | _UCX_EAGER}
        mpich |= {"scatter": _SCATTER | _UCX_EAGER}
    else:
        open_mpi |= {"ring": _RING, "ucx": _RING | _UCX}
        open_mpi |= {"linear": _LINEAR} if layout.crowded else {"copy": _RING | _COPY}
        mpich |= {"scatter": _SCATTER}
        small = {"doubling": _DOUBLING | _EAGER_ON_HOST, "ucx-doubling": _DOUBLING | _UCX}
    return [*_variants(library, layout, open_mpi, mpich), *_for_small_sizes(library, layout, small)]


def for_delayed_links(library: Library, layout: Layout) -> list[Variant]:
    """Every variant is eager, since a handshake costs two delays."""
    whole = 17 * MIB
    eager = _open_mpi(btl_tcp_eager_limit=whole, btl_tcp_rndv_eager_limit=whole, btl_tcp_max_send_size=whole)

    def exchange(algorithm: str, radix: int) -> dict[str, str]:
        return _UCX_EAGER | _mpich(
            allreduce_intra_algorithm="nb",
            iallreduce_intra_algorithm=f"tsp_recexch_{algorithm}",
            iallreduce_recexch_kval=radix,
        )

    # Each variant's variables, and the least and the most bytes at which it runs.
    open_mpi = {
        "linear": (eager | _LINEAR, 0, 256 * KIB),
        "doubling": (eager | _DOUBLING, 0, MIB),
        "ucx": (_algorithm("rabenseifner") | _UCX | _UCX_EAGER, 256 * KIB, math.inf),
        "ring": (eager | _algorithm("ring"), 16 * MIB, math.inf),
    }
    mpich = {
        "direct": (exchange("multiple_buffer", layout.ranks), 0, 4 * KIB),
        "radix4": (exchange("multiple_buffer", 4), 0, 64 * KIB),
        "eager": (_UCX_EAGER, 0, math.inf),
        "scatter4": (exchange("reduce_scatter_recexch_allgatherv", 4), 256 * KIB, math.inf),
    }
    return [
        dataclasses.replace(variant, least_bytes=least, most_bytes=most)
        for name, (variables, least, most) in (open_mpi if library is OPEN_MPI else mpich).items()
        for variant in _variants(library, layout, {name: variables}, {name: variables})
    ]


def for_busy_cores(library: Library, layout: Layout) -> list[Variant]:
    """A bound rank that yields gives a time slice away in each call. Free ranks may find a core in common."""
    return [
        *_variants(library, layout, {"stock": {}, "copy": _RING | _COPY}, {"stock": {}}),
        *_variants(library, layout, {"free": {}}, {"free": {}}, bind=False),
        *_variants(library, layout, {"yield": _COPY}, {"yield": {}}, bind=False, yields=True),
    ]


def for_slow_links(library: Library, layout: Layout) -> list[Variant]:
    """Only the algorithms that send the least, since each call takes about a second."""
    return _variants(library, layout, {"ring": _RING | _EAGER}, {"scatter": _SCATTER | _UCX_EAGER})


def for_other_operations(library: Library, layout: Layout) -> list[Variant]:
    if layout.addresses:
        return _variants(library, layout, {"stock": {}, "eager": _EAGER}, {"stock": {}, "eager": _UCX_EAGER})
    open_mpi = {"stock": {}, "copy": _COPY, "ucx": _UCX}
    return [
        *_variants(library, layout, open_mpi, {"stock": {}, "copy": _UCX_COPY}),
        *_for_small_sizes(library, layout, {"eager": _EAGER_ON_HOST}),
    ]


def for_many_tensors(library: Library, layout: Layout) -> list[Variant]:
    open_mpi = {"eager": _open_mpi(btl_vader_eager_limit=8 * KIB), "ucx": _UCX}
    doubling = _mpich(iallreduce_intra_algorithm="sched_recursive_doubling")
    return _variants(library, layout, open_mpi, {"stock": {}, "doubling": doubling})
