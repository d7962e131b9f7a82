#pragma once

#include <functional>
#include <map>
#include <variant>

#include "runtime/elastic/snapshot.h"

namespace roundel::runtime {

/// Where the program's live state is. It copies that to and from snapshots. Everything throws Failure.
class Registry {
 public:
  struct Tensor {
    TensorType type;
    std::byte* data = nullptr;
    int gpu = 0;
    void* stream = nullptr;
    checkpoint::Placement placement{};
  };
  struct Object {
    /// What it returns is valid until the next call.
    std::function<std::span<const std::byte>()> save;
    std::function<void(std::span<const std::byte>)> load;
  };
  using Item = std::variant<Tensor, Object>;
  using Provide = std::function<Tensor(const std::string& name, const TensorType& type)>;

  /// Replaces what has that name.
  void track(const std::string& name, Item item) { items_.insert_or_assign(name, std::move(item)); }
  void forget(const std::string& name) { items_.erase(name); }
  /// For a tensor that a snapshot has and the program has not made yet.
  void set_provider(Provide provide) { provide_ = std::move(provide); }

  /// What the tensors take of a snapshot.
  struct Footprint {
    size_t host_bytes = 0;
    size_t gpu_bytes = 0;
    int gpu = -1;  ///< That of the first tensor that is on one.
  };
  [[nodiscard]] Footprint footprint() const;

  /// Of the tensors' names, types and placements.
  [[nodiscard]] uint64_t layout_hash() const;
  [[nodiscard]] bool contains(const std::string& name) const { return items_.contains(name); }
  [[nodiscard]] bool is_empty() const { return items_.empty(); }
  [[nodiscard]] std::vector<checkpoint::Entry> index_of_tensors(checkpoint::Scope scope) const;

  /// The part of a save that may fail or wait: it asks the objects for their bytes, and waits for the GPU.
  void prepare(bool awaits_gpu = true);
  /// After prepare(), into a snapshot that has its GPU buffer. Copies from a GPU are only put on their
  /// streams.
  void save(Snapshot& snapshot);
  /// The same, but it copies only the objects. The snapshot refers to the tensors.
  void save_in_place(Snapshot& snapshot);
  /// Prepares and saves, all into the host's memory, and waits for that.
  void save_on_host(Snapshot& snapshot);

  enum class Select : uint8_t { kAll, kObjects, kTensors };
  /// What the snapshot lacks is left alone. No tensor is written unless all fit.
  void load(const Snapshot& snapshot, Select select = Select::kAll);
  /// After load(): other contents, in the host's memory, for one of that snapshot's entries.
  void load(const Snapshot::Entry& entry, std::span<const std::byte> contents);

 private:
  void lay_out(Snapshot& snapshot, bool in_place) const;
  void fill(Snapshot& snapshot);
  [[nodiscard]] const Item& item_for(const Snapshot::Entry& entry);

  std::map<std::string, Item> items_;
  Provide provide_;
  std::vector<std::span<const std::byte>> saved_objects_;
};

/// By how the entries differ between ranks. A name is in one at most.
struct Registries {
  Registry replicated;
  Registry shards;
  Registry per_rank;

  void forget(const std::string& name) {
    for (Registry* each : {&replicated, &shards, &per_rank}) each->forget(name);
  }
};

}  // namespace roundel::runtime
