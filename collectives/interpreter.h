#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "collectives/schedules/schedule.h"
#include "collectives/shm/local_group.h"
#include "collectives/tcp/mesh.h"

namespace roundel::collectives {

/// Runs schedules: messages go over TCP, and the host's members meet in a shared segment that is mapped at
/// first use. One thread at a time.
class Interpreter final : private schedules::Steps {
 public:
  Interpreter(const Layout& layout, std::string label, Provider& provider, shm::LocalGroup& local,
              tcp::Mesh& mesh);

  /// The schedule's links must be there.
  void run(const schedules::Schedule& schedule, const std::byte* input, std::byte* output);

 private:
  using Address = schedules::Address;
  static constexpr int kSlots = schedules::Pipeline::kLargestWindow;

  /// In shared memory. Each member adds to one counter, and polls another that only the last to come writes.
  struct Barrier {
    alignas(2 * kCacheLine) std::atomic<uint64_t> arrivals;
    alignas(2 * kCacheLine) std::atomic<uint64_t> completed;
  };
  /// What the slab that has a place in the window waits for.
  struct Slot {
    int transfers = 0;
    uint64_t barriers = 0;  ///< That this member has come to,
    uint64_t passed = 0;    ///< and has seen completed.
  };

  void send(int member, Address from, size_t bytes) override;
  void receive(int member, Address to, size_t bytes) override;
  void copy(Address from, Address to, size_t bytes) override;
  void reduce(const Reduction& reduction, std::span<const Address> sources, size_t count,
              Address to) override;
  void barrier() override;

  [[nodiscard]] std::byte* at(Address address) const {
    return bases_[static_cast<size_t>(address.space)] + address.offset;
  }
  [[nodiscard]] Barrier& barrier_of(size_t slot) const {
    return reinterpret_cast<Barrier*>(segment_->data())[slot];
  }
  void await(size_t slot);
  void prepare_shared(size_t bytes);

  const Layout& layout_;
  std::string label_;
  Provider& provider_;
  shm::LocalGroup& local_;
  tcp::Mesh& mesh_;
  std::shared_ptr<shm::Mapping> segment_;
  Scratch private_;
  std::vector<Slot> slots_;
  size_t slot_ = 0;
  std::array<std::byte*, 4> bases_{};  ///< By Space.
  std::vector<const std::byte*> sources_;
};

}  // namespace roundel::collectives
