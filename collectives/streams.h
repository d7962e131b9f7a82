#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "collectives/shm/pipes.h"
#include "collectives/tcp/link.h"
#include "collectives/tcp/socket_watcher.h"

namespace roundel::collectives {

/// A stream of bytes to and from any rank of the job, apart from every group: shared memory within a host,
/// and between hosts a TCP connection that is made once both ranks have called open(). Nothing blocks but
/// the constructor and sleep(). One thread at a time, except where noted.
class Streams {
 public:
  Streams(const Layout& world, Provider& provider, Alarm& alarm);
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  ~Streams() { refuse_arrivals(); }

  /// Once for each rank.
  void open(int rank);

  /// As a Link's. Nothing moves before the connection is there.
  [[nodiscard]] size_t send(int rank, const std::byte* data, size_t bytes);
  [[nodiscard]] size_t receive(int rank, std::byte* data, size_t bytes);
  void check_path(int rank);
  /// Ends all sending. A peer that has closed too, or is on this host, can be read to its end.
  void close();

  /// To wait: call arm(); look once more; then disarm(), or watch() each rank of interest and sleep().
  void arm();
  void watch(int rank, bool is_sending);
  /// Others may use the object meanwhile. Returns early, and at the latest after a second.
  void sleep() const;
  void disarm() const { pipes_.futex().disarm(); }
  /// Any thread.
  void wake() const { pipes_.futex().wake(); }

 private:
  /// What the provider's thread leaves here. It may outlive this object.
  struct Arrivals {
    std::mutex mutex;
    const Streams* owner;
    std::map<int, std::pair<Fd, std::string>> by_rank;
  };

  void refuse_arrivals();
  /// -1 for a rank on another host.
  [[nodiscard]] int local_index(int rank) const;
  /// Null until it has arrived.
  [[nodiscard]] tcp::Link* link(int rank);

  const Layout& world_;
  Provider& provider_;
  shm::Pipes pipes_;
  std::map<int, tcp::Link> links_;
  Fd epoll_;
  std::optional<tcp::SocketWatcher> watcher_;
  std::shared_ptr<Arrivals> arrivals_;
  bool is_closed_ = false;
};

}  // namespace roundel::collectives
