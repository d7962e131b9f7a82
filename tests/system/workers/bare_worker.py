"""The worker's side of proto/worker.proto, without libroundel, for driving an agent step by step."""

import collections
import os
import socket
import struct
import sys

RANK = int(os.environ["RANK"])
CHOICE, CONSEQUENCE, FAULT = range(3)
JOIN, LEAVE, SEGMENT, LINK, PUBLISH, FETCH = range(2, 8)
ANSWERS = {2: "ring", 3: "refusal", 4: "abort", 5: "grant", 6: "id"}
HAS_DESCRIPTOR = 1 << 31


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def message(*values):
    """A message whose fields are numbered from 1."""
    return b"".join(field(number, value) for number, value in enumerate(values, 1))


def parse(data):
    """(number, value) for each field."""
    rest = iter(data)

    def read_varint(byte):
        return byte if byte < 128 else byte & 127 | read_varint(next(rest)) << 7

    fields = []
    for byte in rest:
        key, value = read_varint(byte), read_varint(next(rest))
        fields.append((key >> 3, bytes(next(rest) for _ in range(value)) if key & 7 == 2 else value))
    return fields


def values(data, *defaults):
    """The first fields of a message, as many as there are defaults, and of their types."""
    found = dict(parse(data))
    picked = [found.get(number, default) for number, default in enumerate(defaults, 1)]
    return [
        v.decode() if isinstance(v, bytes) and d == "" else v for v, d in zip(picked, defaults, strict=True)
    ]


class Connection:
    """One roundel_init. It sends Rendezvous at once."""

    def __init__(self, key=os.environ["ROUNDEL_WORKER_KEY"], protocol=1):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect("\0" + os.environ["ROUNDEL_AGENT"])
        self.generation = b""
        self._inbox = collections.defaultdict(list)
        self.send(JOIN, protocol, key)

    def send(self, kind, *fields):
        self.send_frame(field(1, self.generation) + field(kind, message(*fields)))

    def send_frame(self, body):
        self.socket.sendall(struct.pack("<I", len(body)) + body)

    def receive(self, kind):
        """The next message of this kind, as (generation, body, descriptor). Others are kept for later."""
        while not self._inbox[kind]:
            prefix, descriptors, _, _ = socket.recv_fds(self.socket, 4, 1, socket.MSG_WAITALL)
            if not prefix:
                sys.exit(f"the agent hung up in place of a {kind}, after {dict(self._inbox)}")
            (length,) = struct.unpack("<I", prefix)
            fields = dict(parse(self.socket.recv(length & ~HAS_DESCRIPTOR, socket.MSG_WAITALL)))
            generation = fields.pop(1, b"")
            ((number, body),) = fields.items()
            self._inbox[ANSWERS[number]].append((generation, body, descriptors[0] if descriptors else None))
        return self._inbox[kind].pop(0)

    def ring(self):
        self.generation, body, _ = self.receive("ring")
        _, rank, local_rank, on_machine = values(body, b"", 0, 0, 0)
        return {
            "counter": values(self.generation, 0, 0)[1],
            "hosts": [values(host, "", "", 0) for number, host in parse(body) if number == 1],
            "place": [rank, local_rank, on_machine],
        }

    def refusal(self):
        return values(self.receive("refusal")[1], "")[0]

    def abort(self):
        """[rank, reason, orderly]"""
        return values(self.receive("abort")[1], 0, "", 0)

    def aborts_so_far(self):
        return [self.abort() for _ in range(len(self._inbox["abort"]))]

    def ask(self, kind, *fields):
        """Asks for a SEGMENT or LINK. Returns its descriptor, or else the error."""
        self.send(kind, 7, *fields)
        _, body, descriptor = self.receive("grant")
        request, error = values(body, 0, "")
        assert request == 7
        return error or descriptor

    def fetch(self, key):
        self.send(FETCH, key)
        return values(self.receive("id")[1], "", b"")[1]

    def barrier(self, name):
        self.send(PUBLISH, f"{name}/{RANK}", b"")
        for rank in range(int(os.environ["WORLD_SIZE"])):
            self.fetch(f"{name}/{rank}")

    def leave(self, cause=CHOICE, reason=""):
        self.send(LEAVE, cause, reason)
        self.socket.close()


def rendezvous():
    """A connection that is a member of the next generation."""
    connection = Connection()
    connection.ring()
    return connection
