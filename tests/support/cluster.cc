#include "tests/support/cluster.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <numeric>
#include <thread>

#include "common/concat.h"
#include "common/failure.h"

namespace roundel::tests {
namespace {

std::pair<Fd, Fd> connected_pair() {
  const Fd listener(::socket(AF_INET, SOCK_STREAM, 0));
  Fd dialer(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  if (::bind(listener.get(), generic, length) != 0 || ::listen(listener.get(), 1) != 0 ||
      ::getsockname(listener.get(), generic, &length) != 0 || ::connect(dialer.get(), generic, length) != 0) {
    throw_errno("connect over loopback");
  }
  return {std::move(dialer), Fd(::accept(listener.get(), nullptr, nullptr))};
}

}  // namespace

std::vector<Hosts> varied_layouts() {
  return {{1}, {2}, {3}, {5}, {1, 1}, {2, 2}, {3, 1, 2}, {1, 1, 1, 1}, {1, 2, 1, 1, 1}};
}

std::string name_of(const Hosts& hosts) {
  std::string name;
  for (const int workers : hosts) name += concat(name.empty() ? "" : "+", workers);
  return name;
}

void expect(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error("expected " + what);
}

collectives::Layout Cluster::Rank::layout() const {
  std::vector<int> ranks(size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return {ranks, cluster_.hosts_, rank_};
}

std::shared_ptr<collectives::shm::Mapping> Cluster::Rank::segment(const std::string& label, size_t bytes,
                                                                  int /*users*/) {
  const std::lock_guard lock(cluster_.mutex_);
  auto& mapping = cluster_.segments_[concat(label, '@', layout().host())];
  if (!mapping) mapping = std::make_shared<collectives::shm::Mapping>(bytes);
  return mapping;
}

std::vector<Fd> Cluster::Rank::links(const std::string& label, std::span<const int> ranks) {
  const std::lock_guard lock(cluster_.mutex_);
  std::vector<Fd> sockets;
  for (const int peer : ranks) {
    const std::string pair = concat(label, ':', std::min(rank_, peer), '-', std::max(rank_, peer));
    if (auto waiting = cluster_.far_ends_.extract(pair)) {
      sockets.push_back(std::move(waiting.mapped()));
    } else {
      auto [near, far] = connected_pair();
      sockets.push_back(std::move(near));
      cluster_.far_ends_.emplace(pair, std::move(far));
    }
  }
  return sockets;
}

Cluster::Cluster(Hosts hosts)
    : hosts_(std::move(hosts)), size_(std::accumulate(hosts_.begin(), hosts_.end(), 0)), alarm_(size_) {}

void Cluster::run(const std::function<void(Rank&)>& body, const std::function<void()>& on_failure) {
  std::string failures;
  {
    std::vector<std::jthread> threads;
    threads.reserve(size_);
    for (int number = 0; number < size_; ++number) {
      threads.emplace_back([&, number] {
        try {
          Rank rank(*this, number);
          body(rank);
        } catch (const std::exception& error) {
          {
            const std::lock_guard lock(mutex_);
            failures += concat("rank ", number, ": ", error.what(), '\n');
          }
          on_failure();
        }
      });
    }
  }
  segments_.clear();
  INFO("layout " << name_of(hosts_));
  REQUIRE_THAT(failures, Catch::Equals(""));
}

void Cluster::run_group(const std::function<void(collectives::Group&)>& body) {
  run(
      [&](Rank& rank) {
        collectives::Group group(rank.layout(), "test", rank, alarm_, true);
        body(group);
      },
      [this] { alarm_.raise(); });
}

}  // namespace roundel::tests
