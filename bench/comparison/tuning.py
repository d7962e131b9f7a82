"""The configurations in which the peers run each kind of collective case."""

from collections.abc import Mapping

from comparison.layout import Layout
from comparison.libraries import OPEN_MPI, Library, Variant
from comparison.sizes import GIB, KIB, MIB

# Each variant's variables, by its name.
_Choices = Mapping[str, Mapping[str, str]]


def _open_mpi(**settings: object) -> dict[str, str]:
    return {f"OMPI_MCA_{name}": str(value) for name, value in settings.items()}


def _mpich(**settings: object) -> dict[str, str]:
    chosen = {"device_collectives": "none", **settings}
    return {f"MPIR_CVAR_{name.upper()}": str(value) for name, value in chosen.items()}


# Both MPIs allocate scratch memory in each call. By default glibc would map and unmap it each time.
_KEEP_SCRATCH = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 * GIB)}

_HUGE_SCRATCH_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_UCX = _open_mpi(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any") | _HUGE_SCRATCH_PAGES

_RING = _open_mpi(
    coll_tuned_use_dynamic_rules=1,
    coll_tuned_allreduce_algorithm="segmented_ring",
    coll_tuned_allreduce_algorithm_segmentsize=MIB,
)
_LINEAR = _open_mpi(coll_tuned_use_dynamic_rules=1, coll_tuned_allreduce_algorithm="basic_linear")
_SCATTER = _mpich(allreduce_intra_algorithm="reduce_scatter_allgather")

# Within a host: through shared memory, in place of cross-memory attach.
_COPY = _open_mpi(btl_vader_single_copy_mechanism="none", btl_vader_max_send_size=256 * KIB)
_UCX_COPY = {"UCX_TLS": "posix,self"}

# Between hosts: in large pieces, with no handshake first.
_EAGER = _open_mpi(
    btl_tcp_eager_limit=4 * MIB, btl_tcp_rndv_eager_limit=4 * MIB, btl_tcp_max_send_size=4 * MIB
)
_UCX_EAGER = {"UCX_TCP_TX_SEG_SIZE": "256K", "UCX_TCP_RX_SEG_SIZE": "256K", "UCX_RNDV_THRESH": "inf"}


def _variants(library: Library, layout: Layout, open_mpi: _Choices, mpich: _Choices) -> list[Variant]:
    # Each of several hosts already has its own cores. A launcher would bind all their ranks to the first.
    bind = not layout.crowded and not layout.addresses
    if library is OPEN_MPI:
        choices, options = open_mpi, ["--bind-to", "core" if bind else "none"]
        options += ["--mca", "mpi_yield_when_idle", "1"] if layout.crowded else []
    else:
        choices, options = mpich, ["-bind-to", "core"] if bind else []
    return [Variant(name, options, {**_KEEP_SCRATCH, **more}) for name, more in choices.items()]


def for_allreduce(library: Library, layout: Layout) -> list[Variant]:
    open_mpi: dict[str, dict[str, str]] = {"stock": {}}
    mpich: dict[str, dict[str, str]] = {"stock": {}}
    if layout.addresses:
        open_mpi |= {"ring": _RING | _EAGER, "ucx": _UCX | _UCX_EAGER}
        mpich |= {"scatter": _SCATTER | _UCX_EAGER}
    else:
        open_mpi |= {"ring": _RING, "ucx": _RING | _UCX}
        open_mpi |= {"linear": _LINEAR} if layout.crowded else {"copy": _RING | _COPY}
        mpich |= {"scatter": _SCATTER}
    # MPICH does not yield a core that another rank needs, and no algorithm makes up for that.
    return _variants(library, layout, open_mpi, {"stock": {}} if layout.crowded else mpich)


def for_slow_links(library: Library, layout: Layout) -> list[Variant]:
    """Only the algorithms that send the least, since each call takes about a second."""
    return _variants(library, layout, {"ring": _RING | _EAGER}, {"scatter": _SCATTER | _UCX_EAGER})


def for_other_operations(library: Library, layout: Layout) -> list[Variant]:
    if layout.addresses:
        return _variants(library, layout, {"stock": {}, "eager": _EAGER}, {"stock": {}, "eager": _UCX_EAGER})
    return _variants(
        library, layout, {"stock": {}, "copy": _COPY, "ucx": _UCX}, {"stock": {}, "copy": _UCX_COPY}
    )


def for_many_tensors(library: Library, layout: Layout) -> list[Variant]:
    open_mpi = {"eager": _open_mpi(btl_vader_eager_limit=8 * KIB), "ucx": _UCX}
    doubling = _mpich(iallreduce_intra_algorithm="sched_recursive_doubling")
    return _variants(library, layout, open_mpi, {"stock": {}, "doubling": doubling})
