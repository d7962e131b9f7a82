#pragma once

#include <functional>
#include <span>
#include <string>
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
    size_t offset = 0;  ///< In its buffer.
  };

  /// What a tensor takes of the GPU buffer.
  [[nodiscard]] static size_t gpu_bytes_of(const TensorType& type);

  /// Sets the entries' offsets, and makes room on the host. The contents are lost. The caller provides a GPU
  /// buffer of gpu_bytes(), before or after.
  void lay_out(std::vector<Entry> entries);
  /// The same with the entries of an index.
  void lay_out(std::span<const checkpoint::Entry> index);

  /// Makes room for so many bytes on the host, and has the kernel back it with memory now. The contents are
  /// lost.
  void warm_up(size_t bytes);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] std::vector<checkpoint::Entry> index() const;

  [[nodiscard]] std::span<std::byte> host_contents() const { return {host_.data(), host_bytes_}; }
  [[nodiscard]] size_t gpu_bytes() const { return gpu_bytes_; }
  [[nodiscard]] Buffer& gpu_buffer() { return gpu_; }
  [[nodiscard]] const Buffer& buffer_of(const Entry& entry) const { return entry.type.on_gpu ? gpu_ : host_; }
  /// In the entry's buffer, where the host may be unable to read it.
  [[nodiscard]] std::span<std::byte> contents(const Entry& entry) const {
    return {buffer_of(entry).data() + entry.offset, entry.type.bytes()};
  }

  /// Passes the entry's contents in pieces that the host can read.
  void read(const Entry& entry, const checkpoint::Sink& take) const;

 private:
  std::vector<Entry> entries_;
  Buffer host_;
  Buffer gpu_;
  size_t host_bytes_ = 0;
  size_t gpu_bytes_ = 0;
};

}  // namespace roundel::runtime
