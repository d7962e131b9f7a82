#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "collectives/shm/heap.h"
#include "common/fd.h"

namespace roundel::collectives {

/// Changes with anything that ranks send each other or keep in shared memory, and with the choice of plans.
inline constexpr uint32_t kDataProtocol = 5;

/// Gives a Group its shared memory and TCP connections. In a job, the host's agent is behind it. Calls may
/// come from several threads, and may block.
class Provider {
 public:
  virtual ~Provider() = default;

  /// Zero-filled memory, shared by the `users` ranks of this host that ask for the label.
  [[nodiscard]] virtual std::shared_ptr<shm::Mapping> segment(const std::string& label, size_t bytes,
                                                              int users) = 0;

  /// Null until this rank has allocated from it. Does not block.
  [[nodiscard]] virtual const shm::Heap* heap() const = 0;

  /// A link whose other end acknowledges nothing for so long is broken.
  [[nodiscard]] virtual std::chrono::milliseconds link_timeout() const { return std::chrono::minutes(1); }

  /// A connected TCP socket to each of these ranks, which ask for this one under the same label.
  [[nodiscard]] virtual std::vector<Fd> links(const std::string& label, std::span<const int> ranks) = 0;

  /// Gets a socket, or else an error. It is called on any thread, or never, and must not block.
  using OnLink = std::function<void(Fd socket, const std::string& error)>;
  /// links() for one rank, without waiting for it.
  virtual void request_link(const std::string& label, int rank, OnLink on_link) = 0;
};

}  // namespace roundel::collectives
