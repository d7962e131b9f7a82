#pragma once

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/file.h"
#include "runtime/elastic/buffer.h"
#include "runtime/engine/description.h"

namespace roundel::runtime {

/// A whole copy of a program's state. Filling it again reuses its memory.
///
/// Tensors from a GPU lie in a buffer of their own, which may be on that GPU. All else is in the host's
/// memory.
class Snapshot {
 public:
  /// A tensor, or else the bytes that an object has been saved as.
  struct Entry {
    std::string name;
    bool is_object = false;
    TensorType type;
    checkpoint::Placement placement{};
    /// For a tensor of which there is no copy: the program's own memory, and its GPU.
    std::byte* live = nullptr;
    int gpu = -1;
    size_t offset = 0;  ///< In its buffer.

    [[nodiscard]] checkpoint::Block block() const { return {placement.offset, type.shape}; }
    [[nodiscard]] checkpoint::Entry listed(checkpoint::Scope scope) const;
  };

  /// What a tensor takes of the GPU buffer.
  [[nodiscard]] static size_t gpu_bytes_of(const TensorType& type);

  /// Sets the entries' offsets, and makes room on the host. The contents are lost. The caller provides a GPU
  /// buffer of gpu_bytes(), before or after.
  void lay_out(std::vector<Entry> entries);
  /// The same with the entries of an index.
  void lay_out(std::span<const checkpoint::Entry> index);
  /// Leaves it with none. lay_out() must follow.
  [[nodiscard]] std::vector<Entry> take_entries() { return std::exchange(entries_, {}); }

  /// Makes room for so many bytes on the host, and has the kernel back it with memory now. The contents are
  /// lost.
  void warm_up(size_t bytes);

  /// After lay_out(): puts the GPU buffer into the host's memory, which is pinned for `gpu` unless that is
  /// negative.
  void provide_on_host(int gpu = -1);
  /// Frees all memory.
  void clear();

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] std::vector<checkpoint::Entry> index(
      checkpoint::Scope scope = checkpoint::Scope::kReplicated) const;
  /// Whether some entries are live.
  [[nodiscard]] bool is_in_place() const { return is_in_place_; }

  [[nodiscard]] std::span<std::byte> host_contents() const { return {host_.data(), host_bytes_}; }
  [[nodiscard]] size_t gpu_bytes() const { return gpu_bytes_; }
  [[nodiscard]] Buffer& gpu_buffer() { return gpu_; }
  [[nodiscard]] std::span<std::byte> gpu_contents() const { return {gpu_.data(), gpu_bytes_}; }
  [[nodiscard]] const Buffer& buffer_of(const Entry& entry) const { return entry.type.on_gpu ? gpu_ : host_; }
  /// In the entry's buffer, where the host may be unable to read it.
  [[nodiscard]] std::span<std::byte> contents(const Entry& entry) const {
    return {entry.live != nullptr ? entry.live : buffer_of(entry).data() + entry.offset, entry.type.bytes()};
  }

  /// Passes the entry's contents in pieces that the host can read.
  void read(const Entry& entry, const checkpoint::Sink& take) const;
  /// Fills one of this snapshot's entries from an equal one of another. This one is in the host's memory.
  void copy(const Entry& entry, const Snapshot& other, const Entry& others) const;

 private:
  std::vector<Entry> entries_;
  Buffer host_;
  Buffer gpu_;
  size_t host_bytes_ = 0;
  size_t gpu_bytes_ = 0;
  bool is_in_place_ = false;
};

}  // namespace roundel::runtime
