#include "launcher/cli/torchrun_flags.h"

#include <catch2/catch.hpp>

#include "launcher/cli/command_line.h"

namespace roundel::launcher {
namespace {

Request with_script(std::vector<std::string> flags, Notes& notes) {
  flags.insert(flags.begin(), {"roundel", "run"});
  flags.emplace_back("train.py");
  return parse_command_line(flags, notes);
}

using FlagCases = std::vector<std::pair<std::vector<std::string>, std::string>>;

TEST_CASE("torchrun's flags that cannot be honoured are refused, with what to type") {
  const FlagCases cases{
      {{"--nnodes", "2"}, "name one of them with --master-addr HOST"},
      {{"--nnodes=4:2"}, "--nnodes: the second number must be a whole number from 4"},
      {{"--nnodes=1:2:3"}, "must be N or MIN:MAX"},
      {{"--nnodes=2", "--node-rank=2", "--master-addr=a"}, "--node-rank must be a whole number from 0 to 1"},
      {{"--nnodes=2", "--rdzv-endpoint=:29400"}, "names no host"},
      {{"--nnodes=2", "--rdzv-endpoint=a:0"}, "the port must be a whole number from 1"},
      {{"--nnodes=2", "--rdzv-backend=etcd"}, "no etcd is needed"},
      {{"--nnodes=2", "--rdzv-conf=timeout"}, "'timeout' is not KEY=VALUE"},
      {{"--nnodes=2", "-H", "a,b"}, "-H does not go with --nnodes"},
      {{"--nnodes=2", "--standalone"}, "--standalone does not go with --nnodes"},
      {{"--nnodes=2", "--stdin=0"}, "--stdin does not go with --nnodes"},
      {{"--nnodes=3", "--master-addr=a", "-np", "2"}, "-np asks for 2 workers, but there are 3 nodes"},
      {{"--nnodes=one"}, "--nnodes must be a whole number"},
      {{"--node_rank=1"}, "--node-rank is '1', but"},
      {{"--nproc-per-node", "xpu"}, "unless it is gpu, cpu or auto, must be a whole number"},
      {{"--nproc-per-node", "0"}, "from 1 to 4096"},
      {{"--nproc-per-node", "2", "-np", "2"}, "-np and --nproc-per-node exclude each other"},
      {{"--nproc-per-node", "2", "-H", "a,b"}, "with -H, drop it and give each host its slots"},
      {{"-m", "--no_python"}, "-m and --no-python exclude each other"},
      {{"--master-port", "70000"}, "from 0 to 65535"},
      {{"--master-addr", "gpu1:29500"}, "the port goes in --master-port"},
      {{"-r", "3"}, "add --log-dir DIR"},
      {{"-r", "0:1,1:3", "-t", "1"}, "add --log-dir DIR"},
      {{"--tee", "4"}, "3 for both) must be a whole number from 0 to 3"},
      {{"--tee", "0:1,2"}, "'2' is not LOCAL_RANK:STREAMS"},
      {{"--local-ranks-filter", "0,x"}, "a local rank must be a whole number"},
      {{"--log-dir", "a", "--output-filename", "b"}, "exclude each other"},
      {{"--no-tags", "--log-line-prefix-template", "x"}, "exclude each other"},
      {{"--numa-binding", "socket"}, "put numactl in the command"},
      {{"--numa-binding", "node", "--bind-to", "none"}, "exclude each other"},
      {{"--virtual-local-rank"}, "torchrun's --virtual-local-rank is not supported; have the script"},
      {{"--print_completion", "bash"}, "roundel completion bash"},
  };
  for (const auto& [flags, advice] : cases) {
    Notes notes;
    const auto reply = std::get<Reply>(with_script(flags, notes));
    CHECK(reply.status == kUsageStatus);
    CHECK_THAT(reply.text, Catch::Contains(advice));
  }
}

TEST_CASE("torchrun's flags that have no effect say so") {
  const FlagCases cases{
      {{"--monitor_interval=5"}, "--monitor-interval has no effect"},
      {{"--start-method", "fork"}, "--start-method has no effect"},
      {{"--rdzv_backend=c10d", "--rdzv_endpoint=localhost:0"}, "--rdzv-backend has no effect"},
      {{"--rdzv-endpoint=elsewhere:29400"}, "the host in --rdzv-endpoint has no effect"},
      {{"--rdzv-endpoint=localhost", "--master-port=1234"}, "--master-port has no effect"},
      {{"-r", "3", "-t", "3"}, "-t writes no files without --log-dir"},
      {{"--nproc-per-node=2", "--local-ranks-filter=2"}, "hides all output"},
      {{"--standalone", "run.py", "--gpu=${local_rank}"}, "read LOCAL_RANK instead"},
  };
  for (const auto& [flags, note] : cases) {
    Notes notes;
    CHECK(std::holds_alternative<Options>(with_script(flags, notes)));
    REQUIRE(notes.size() == 1);
    CHECK_THAT(notes[0], Catch::Contains(note));
  }
}

TEST_CASE("a job that is sized as for torchrun has torchrun's grace period") {
  const auto grace = [](const std::vector<std::string>& flags) {
    Notes notes;
    return std::get<Options>(with_script(flags, notes)).program.grace_period.count();
  };
  CHECK(grace({"-np", "2"}) == 5'000);
  CHECK(grace({"--nnodes=1:1", "--node-rank=0"}) == 30'000);
  CHECK(grace({"--standalone", "--shutdown_timeout=7"}) == 7'000);
}

}  // namespace
}  // namespace roundel::launcher
