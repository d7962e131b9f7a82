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

  /// The part of a save that may fail or wait: it asks the objects for their bytes, and waits for the GPU.
  void prepare();
  /// After prepare(), into a snapshot that has its GPU buffer. Copies from a GPU are only put on their
  /// streams.
  void save(Snapshot& snapshot);

  /// What the snapshot lacks is left alone. No tensor is written unless all fit.
  void load(const Snapshot& snapshot);
  /// After load(): other contents, in the host's memory, for one of that snapshot's entries.
  void load(const Snapshot::Entry& entry, std::span<const std::byte> contents);

 private:
  [[nodiscard]] const Item& item_for(const Snapshot::Entry& entry);

  std::map<std::string, Item> items_;
  Provide provide_;
  std::vector<std::span<const std::byte>> saved_objects_;
};

}  // namespace roundel::runtime
