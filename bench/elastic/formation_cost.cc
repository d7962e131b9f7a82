// What forming a generation costs the launcher: the first, and two more that each follow a worker's death.
//
// Real are gRPC, the sockets, the decoding, Membership, and the making and spreading of the commands. They
// are wired as in launcher/job/job.cc. The agents are stand-ins on Unix sockets: there is no TLS or SSH, they
// send no heartbeats, and they do not pass the ring on.
#include <cstdio>
#include <ctime>
#include <deque>

#include "common/concat.h"
#include "control/descriptors.h"
#include "launcher/agents/commands.h"
#include "launcher/agents/connect/agent_link.h"
#include "launcher/agents/decoding.h"
#include "launcher/agents/formation_tree.h"
#include "launcher/membership/membership.h"
#include "stand_in_agents.h"

namespace {

using namespace roundel;
using namespace roundel::launcher;

constexpr uint32_t kSlots = 8;
constexpr uint64_t kGenerations = 3;
constexpr size_t kGrpcPrefixBytes = 5;

struct Reading {
  Time wall = steady_now();
  std::clock_t cpu = std::clock();  ///< Of all threads.

  void print_since(const Reading& earlier) const {
    std::printf(" %10.1f %10.1f", std::chrono::duration<double, std::milli>(wall - earlier.wall).count(),
                1e3 * static_cast<double>(cpu - earlier.cpu) / CLOCKS_PER_SEC);
  }
};

std::vector<Host> make_hosts(uint32_t count) {
  std::vector<Host> hosts;
  hosts.reserve(count);
  for (uint32_t host = 0; host < count; ++host)
    hosts.push_back({.name = concat("gpu-node-", host), .slots = kSlots, .rack = concat("rack-", host / 16)});
  return hosts;
}

class SocketLink final : public AgentLink {
 public:
  SocketLink(RpcClient& client, Fd socket, std::function<void(const wire::FromAgent&)> on_message)
      : AgentLink("a stand-in", {.on_message = std::move(on_message),
                                 .on_lost = [](const std::string& why) { throw std::runtime_error(why); }}) {
    take(client.call(std::move(socket), {kControlMethod, kOutputMethod}));
    is_open_ = true;
  }

  void close(Callback /*done*/) override {}
};

class Launcher {
 public:
  Launcher(uint32_t hosts, bool is_direct)
      : is_direct_(is_direct), agents_(hosts, kSlots), hosts_(make_hosts(hosts), connect_) {
    for (uint32_t host = 0; host < hosts; ++host) {
      hosts_.addresses.enter(host, {.addresses = {concat("10.1.", host / 256, '.', host % 256)},
                                    .port = 32'768 + host % 28'000,
                                    .machine = concat("machine-", host)});
      links_.emplace_back(client_, agents_.connect(), std::bind_front(&Launcher::hear, this, host));
      feed(event::HostReady{host});
    }
    agents_.await_bytes(loop_, 0);
  }

  void measure(uint64_t generation, bool in_batches) {
    const Reading begun;
    const uint64_t sent_before = sent_;
    if (generation > 1)
      feed(event::Ended{{static_cast<uint32_t>(generation % links_.size()), 0}, 137, "killed"});
    agents_.rejoin(generation - 1, in_batches);
    loop_.run();
    agents_.await_bytes(loop_, sent_);
    const Reading ended;
    std::printf("%6zu %10lu", links_.size(), generation);
    last_arrival_.print_since(begun);
    ended.print_since(last_arrival_);
    std::printf(" %12lu\n", sent_ - sent_before);
  }

 private:
  void hear(uint32_t host, const wire::FromAgent& message) {
    feed(event::Heard{host});
    feed(decode_event(host, message).value());
  }

  void feed(const Event& event) {
    // Reading the CPU clock takes a system call, which only a formation is worth.
    const Time now = steady_now();
    for (const Action& action : membership_.on(event, now)) {
      if (const auto* abort = std::get_if<action::Abort>(&action)) broadcast(Commands::abort(*abort));
      if (const auto* form = std::get_if<action::Form>(&action)) announce(*form, now);
    }
  }

  void announce(const action::Form& form, Time last_arrival) {
    const std::chrono::duration<double> deciding = steady_now() - last_arrival;
    last_arrival_ = {last_arrival,
                     std::clock() - static_cast<std::clock_t>(deciding.count() * CLOCKS_PER_SEC)};
    if (is_direct_) {
      broadcast(commands_.formation(form));
    } else {
      spread_formation(hosts_, form, std::make_shared<const std::string>(commands_.formation(form)),
                       std::bind_front(&Launcher::send, this));
    }
    loop_.stop();
  }

  void broadcast(std::string command) {
    const auto shared = std::make_shared<const std::string>(std::move(command));
    for (uint32_t host = 0; host < links_.size(); ++host) send(host, shared);
  }

  void send(uint32_t host, std::shared_ptr<const std::string> command) {
    sent_ += kGrpcPrefixBytes + command->size();
    links_[host].send(std::move(command));
  }

  bool is_direct_;
  bench::StandInAgents agents_;
  // With standing agents, no name is looked up.
  ConnectOptions connect_{.daemons = DaemonOptions{}};
  ProgramOptions program_;
  HostTable hosts_;
  Commands commands_{hosts_, program_};
  Membership membership_{hosts_.all(), {.policy = {.on_failure = Policy::OnFailure::kReplace}}};
  EventLoop loop_;
  RpcClient client_{loop_};
  std::deque<SocketLink> links_;
  uint64_t sent_ = 0;
  Reading last_arrival_;
};

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  const int hosts = arguments.empty() ? 0 : std::stoi(arguments[0]);
  const bool is_direct = std::ranges::count(arguments, "--direct") == 1;
  const bool is_unbatched = std::ranges::count(arguments, "--unbatched") == 1;
  if (hosts < 2 || arguments.size() != 1U + (is_direct ? 1 : 0) + (is_unbatched ? 1 : 0)) {
    std::fputs(
        "usage: formation_cost HOSTS [--direct] [--unbatched]\n\n"
        "Each host has 8 workers. `gather` runs until the last worker has arrived, and `form` from there\n"
        "until every agent has read its command. Times are in ms.\n\n"
        "  --direct      the launcher sends the whole ring to every host\n"
        "  --unbatched   no two workers of a host leave or arrive soon enough to share a message\n",
        stderr);
    return kUsageStatus;
  }
  raise_descriptor_limit();
  Launcher launcher(hosts, is_direct);
  std::printf("%6s %10s %10s %10s %10s %10s %12s\n", "hosts", "generation", "gather", "its CPU", "form",
              "its CPU", "bytes sent");
  for (uint64_t generation = 1; generation <= kGenerations; ++generation)
    launcher.measure(generation, !is_unbatched);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "formation_cost: %s\n", error.what());
  return 1;
}
