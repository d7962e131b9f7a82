#include "collectives/streams.h"

#include <sys/epoll.h>

#include <array>

#include "common/failure.h"

namespace roundel::collectives {

Streams::Streams(const Layout& world, Provider& provider, Alarm& alarm)
    : world_(world),
      provider_(provider),
      pipes_(world, provider, alarm),
      arrivals_(std::make_shared<Arrivals>()) {
  arrivals_->owner = this;
  if (world.hosts() == 1) return;
  epoll_ = Fd(::epoll_create1(EPOLL_CLOEXEC));
  if (!epoll_) throw_errno("create an epoll descriptor");
  watcher_.emplace(std::vector<pollfd>{{epoll_.get(), POLLIN, 0}}, [this] { wake(); });
}

void Streams::refuse_arrivals() {
  const std::lock_guard lock(arrivals_->mutex);
  arrivals_->owner = nullptr;
  arrivals_->by_rank.clear();
}

int Streams::local_index(int rank) const {
  const int index = rank - world_.leader(world_.host());
  return index >= 0 && index < world_.local_size() ? index : -1;
}

void Streams::open(int rank) {
  if (local_index(rank) >= 0) return;
  provider_.request_link("stream", rank, [arrivals = arrivals_, rank](Fd socket, const std::string& error) {
    const std::lock_guard lock(arrivals->mutex);
    if (arrivals->owner == nullptr) return;
    arrivals->by_rank[rank] = {std::move(socket), error};
    arrivals->owner->wake();
  });
}

tcp::Link* Streams::link(int rank) {
  if (const auto found = links_.find(rank); found != links_.end()) return &found->second;
  const std::lock_guard lock(arrivals_->mutex);
  const auto arrived = arrivals_->by_rank.find(rank);
  if (arrived == arrivals_->by_rank.end()) return nullptr;
  auto& [socket, error] = arrived->second;
  if (!socket) throw Interrupted(rank, error);
  epoll_event nothing{.events = EPOLLONESHOT, .data = {}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &nothing) != 0) throw_errno("watch a socket");
  return &links_.try_emplace(rank, std::move(socket), rank, provider_.link_timeout()).first->second;
}

size_t Streams::send(int rank, const std::byte* data, size_t bytes) {
  if (is_closed_) return 0;
  if (const int peer = local_index(rank); peer >= 0) return pipes_.send(peer, data, bytes);
  tcp::Link* to = link(rank);
  return to == nullptr ? 0 : to->send(data, bytes);
}

size_t Streams::receive(int rank, std::byte* data, size_t bytes) {
  if (const int peer = local_index(rank); peer >= 0) return pipes_.receive(peer, data, bytes);
  tcp::Link* from = link(rank);
  return from == nullptr ? 0 : from->receive(data, bytes);
}

void Streams::check_path(int rank) {
  if (const auto found = links_.find(rank); found != links_.end()) found->second.check_path();
}

void Streams::close() {
  is_closed_ = true;
  refuse_arrivals();
  pipes_.close();
  for (auto& [rank, each] : links_) each.close();
}

void Streams::arm() {
  pipes_.futex().arm(1);
  std::array<epoll_event, 64> stale{};
  while (!links_.empty() && ::epoll_wait(epoll_.get(), stale.data(), stale.size(), 0) == stale.size()) {
  }
}

void Streams::watch(int rank, bool is_sending) {
  const auto found = links_.find(rank);
  if (found == links_.end()) return;
  epoll_event wanted{.events = EPOLLONESHOT | EPOLLIN | (is_sending && !is_closed_ ? EPOLLOUT : 0U),
                     .data = {}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, found->second.fd(), &wanted) != 0)
    throw_errno("watch a socket");
  watcher_->arm();
}

void Streams::sleep() const {
  pipes_.futex().sleep(1, std::chrono::seconds(1));
  disarm();
}

}  // namespace roundel::collectives
