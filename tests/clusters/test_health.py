"""A standing agent's health check, as a client that knows nothing of Roundel sees it."""

import contextlib
import subprocess

from harness import Launcher
from harness.daemons import Daemons
from kubernetes_cluster import TOOLS

SERVICE = """
syntax = "proto3";
package grpc.health.v1;
message Request { string service = 1; }
message Response {
  enum Status { UNKNOWN = 0; SERVING = 1; }
  Status status = 1;
}
service Health { rpc Check(Request) returns (Response); }
"""


def test_grpcurl_is_answered_with_the_key_and_refused_without(tmp_path):
    (tmp_path / "health.proto").write_text(SERVICE)
    with contextlib.closing(Launcher(tmp_path, tmp_path)) as launcher:
        daemons = Daemons(launcher)
        address = daemons.start("127.0.0.1").address

        def check(*identity):
            trust = ["-cacert", daemons.key, "-servername", "roundel", "-connect-timeout", "3"]
            call = ["-proto", "health.proto", address, "grpc.health.v1.Health/Check"]
            command = [TOOLS / "grpcurl", *trust, *identity, *call]
            return subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True, timeout=30)

        assert '"status": "SERVING"' in check("-cert", daemons.key, "-key", daemons.key).stdout
        assert check().returncode != 0
