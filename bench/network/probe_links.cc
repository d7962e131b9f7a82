// Measures the network between the hosts of bench/compare with plain blocking sockets, a thread for each
// host. It prints lines of a name and a figure, which docs/performance-method.md explains.
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <iostream>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "common/fd.h"
#include "require.h"

namespace network {
namespace {

using roundel::Fd;

constexpr size_t kSmallBytes = 8;
constexpr size_t kLargeBytes = 16 << 20;
constexpr int kSmallMessages = 30;
constexpr int kLargeMessagesAlone = 16;
constexpr int kLargeMessagesTogether = 2;

/// Host 2i is connected to host 2i + 1.
struct Host {
  in_addr address{};
  std::string holder;
  cpu_set_t cores{};
  Fd partner;
  std::vector<char> sent = std::vector<char>(kLargeBytes);
  std::vector<char> received = std::vector<char>(kLargeBytes);

  void send(size_t bytes) {
    require(::send(partner.get(), sent.data(), bytes, MSG_NOSIGNAL) == static_cast<ssize_t>(bytes), "send");
  }
  void receive(size_t bytes) {
    require(recv(partner.get(), received.data(), bytes, MSG_WAITALL) == static_cast<ssize_t>(bytes),
            "receive");
  }
};

/// From the words ADDRESS:PID:CORES that bench/comparison/hosts.py describes the hosts with.
std::vector<Host> parse_hosts(const char* words) {
  std::vector<Host> hosts;
  std::istringstream list(words);
  for (std::string word; list >> word;) {
    Host& host = hosts.emplace_back();
    std::istringstream fields(word);
    std::string address;
    std::getline(std::getline(fields, address, ':'), host.holder, ':');
    if (inet_pton(AF_INET, address.c_str(), &host.address) != 1)
      throw std::invalid_argument("bad host: " + word);
    for (std::string core; std::getline(fields, core, ',');) CPU_SET(std::stoi(core), &host.cores);
  }
  if (hosts.empty() || hosts.size() % 2 != 0) throw std::invalid_argument("the hosts must come in pairs");
  return hosts;
}

Fd socket_of(const Host& host) {
  const Fd network(open(("/proc/" + host.holder + "/ns/net").c_str(), O_RDONLY | O_CLOEXEC));
  require(network && setns(network.get(), CLONE_NEWNET) == 0, "enter a host's network");
  Fd made(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int yes = 1;
  require(made && setsockopt(made.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes)) == 0, "make a socket");
  return made;
}

void connect_pair(Host& first, Host& second) {
  const Fd listener = socket_of(first);
  sockaddr_in endpoint{.sin_family = AF_INET, .sin_port = 0, .sin_addr = first.address, .sin_zero = {}};
  auto* const address = reinterpret_cast<sockaddr*>(&endpoint);
  socklen_t length = sizeof(endpoint);
  require(bind(listener.get(), address, length) == 0 && listen(listener.get(), 1) == 0 &&
              getsockname(listener.get(), address, &length) == 0,
          "listen");
  second.partner = socket_of(second);
  require(connect(second.partner.get(), address, length) == 0, "connect");
  first.partner = Fd(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  require(first.partner.get() >= 0, "accept");
}

double read_clock(clockid_t clock) {
  timespec time{};
  require(clock_gettime(clock, &time) == 0, "read a clock");
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

struct Cost {
  double seconds;
  double cpu_seconds;  // Of this process and the delay line, which includes the kernel's work for them.
};

using Task = std::function<void(Host& host, bool first_of_pair)>;

/// Runs each task on each host, all at once. Gives the cost of one of `repeats`, after a quarter as many
/// untimed.
Cost run_on(std::span<Host> hosts, clockid_t delay_line, int repeats, const std::vector<Task>& tasks) {
  Cost cost{};
  // After the second reading this leaves the difference of the two.
  // NOLINTNEXTLINE(bugprone-exception-escape): a failure may end the probe.
  const auto read_clocks = [&]() noexcept {
    cost = {.seconds = read_clock(CLOCK_MONOTONIC) - cost.seconds,
            .cpu_seconds = read_clock(CLOCK_PROCESS_CPUTIME_ID) + read_clock(delay_line) - cost.cpu_seconds};
  };
  std::barrier all(static_cast<ptrdiff_t>(hosts.size() * tasks.size()), read_clocks);
  std::vector<std::jthread> threads;
  for (size_t i = 0; i < hosts.size(); ++i) {
    for (const Task& task : tasks) {
      threads.emplace_back([&, i] {
        require(sched_setaffinity(0, sizeof(cpu_set_t), &hosts[i].cores) == 0, "take a host's cores");
        for (const int count : {(repeats + 3) / 4, repeats}) {
          for (int n = 0; n < count; ++n) task(hosts[i], i % 2 == 0);
          all.arrive_and_wait();
        }
      });
    }
  }
  threads.clear();
  return {.seconds = cost.seconds / repeats, .cpu_seconds = cost.cpu_seconds / repeats};
}

void ping_pong(Host& host, bool first) {
  if (first) host.send(kSmallBytes);
  host.receive(kSmallBytes);
  if (!first) host.send(kSmallBytes);
}

void exchange_small(Host& host, bool /*first*/) {
  host.send(kSmallBytes);
  host.receive(kSmallBytes);
}

void stream(Host& host, bool first) { first ? host.send(kLargeBytes) : host.receive(kLargeBytes); }
void stream_back(Host& host, bool first) { stream(host, !first); }

void copy(Host& host, bool /*first*/) { std::ranges::copy(host.sent, host.received.begin()); }

void probe(std::vector<Host> hosts, pid_t delay_line) {
  clockid_t clock{};
  errno = clock_getcpuclockid(delay_line, &clock);
  require(errno == 0, "find the delay line");
  for (size_t i = 0; i < hosts.size(); i += 2) connect_pair(hosts[i], hosts[i + 1]);
  const std::span<Host> pair = std::span(hosts).first(2);
  const auto count = static_cast<double>(hosts.size());

  const Cost round_trip = run_on(pair, clock, kSmallMessages, {ping_pong});
  const Cost small = run_on(hosts, clock, kSmallMessages, {exchange_small});
  const Cost alone = run_on(pair, clock, kLargeMessagesAlone, {stream});
  const Cost together = run_on(hosts, clock, kLargeMessagesTogether, {stream, stream_back});
  const Cost copied = run_on(pair.first(1), clock, kLargeMessagesAlone, {copy});
  cpu_set_t cores{};
  for (Host& host : hosts) CPU_OR(&cores, &cores, &host.cores);
  std::cout << "latency_seconds " << round_trip.seconds / 2 << '\n'
            << "exchange_seconds " << small.seconds << '\n'
            << "message_cpu_seconds " << small.cpu_seconds / count << '\n'
            << "stream_bytes_per_second " << kLargeBytes / alone.seconds << '\n'
            << "total_bytes_per_second " << count * kLargeBytes / together.seconds << '\n'
            << "copy_bytes_per_second " << kLargeBytes / copied.seconds << '\n'
            << "cores " << CPU_COUNT(&cores) << '\n';
}

}  // namespace
}  // namespace network

int main(int /*argc*/, char** argv) {
  try {
    const char* const hosts = std::getenv("BENCH_HOSTS");
    const char* const delay_line = std::getenv("BENCH_DELAY_LINE");
    if (hosts == nullptr || delay_line == nullptr) {
      throw std::invalid_argument("this runs only under bench/compare --cases delayed");
    }
    network::probe(network::parse_hosts(hosts), std::stoi(delay_line));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
  }
}
