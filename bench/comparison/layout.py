"""Where a job's ranks run."""

from dataclasses import dataclass

from comparison.machine import usable_cores

SUBNET = "10.77.0"
# The launcher's address, on the switch that joins the hosts.
HEAD_ADDRESS = f"{SUBNET}.254"


@dataclass(frozen=True)
class Layout:
    """One host is this machine. Several are namespaces on it, which hosts.py makes."""

    hosts: int = 1
    slots: int = 1  # On each host.
    link_bits_per_second: int | None = None  # In each direction. None leaves the links unshaped.
    delay_microseconds: int = 0  # Of each packet from one host to another.

    @property
    def ranks(self) -> int:
        return self.hosts * self.slots

    @property
    def crowded(self) -> bool:
        return self.ranks > usable_cores()

    @property
    def addresses(self) -> list[str]:
        """Empty for this machine alone."""
        return [f"{SUBNET}.{number}" for number in range(1, self.hosts + 1)] if self.hosts > 1 else []

    @property
    def host_list(self) -> str:
        return ",".join(f"{address}:{self.slots}" for address in self.addresses)
