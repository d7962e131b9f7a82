#pragma once

#include <deque>

#include "runtime/elastic/snapshot.h"
#include "runtime/generation/context.h"

namespace roundel::runtime {

/// Sends and receives of the state's bytes, in the host's memory. Between two ranks they match in order. Post
/// all sends before waiting for any receive. Everything throws Failure.
class Exchange {
 public:
  explicit Exchange(Context& context) : context_(context) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  /// If some have not finished, it ends the generation, and waits until their memory is no longer in use.
  ~Exchange();

  void send(int rank, std::span<const std::byte> bytes) {
    start(Kind::kSend, rank, {bytes.data()}, bytes.size());
  }
  void receive(int rank, std::span<std::byte> bytes) {
    start(Kind::kReceive, rank, {nullptr, bytes.data()}, bytes.size());
  }
  /// Memory that lasts as long as this does.
  [[nodiscard]] std::span<std::byte> scratch(size_t bytes) { return scratch_.emplace_back(bytes); }

  void send(int rank, const Snapshot& snapshot, checkpoint::Scope scope);
  /// Waits for the index, and lays the snapshot out for the contents.
  void receive(int rank, Snapshot& snapshot);

  void wait();

 private:
  void start(Kind kind, int rank, Buffers buffers, size_t bytes);
  void wait(const Operation& operation);

  Context& context_;
  std::deque<Operation> operations_;
  std::deque<std::vector<std::byte>> scratch_;
};

}  // namespace roundel::runtime
