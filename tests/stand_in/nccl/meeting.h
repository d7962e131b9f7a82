#pragma once

#include <nccl.h>

#include <atomic>
#include <memory>
#include <span>
#include <string>

#include "common/fd.h"

namespace roundel::stand_in {

/// What a unique ID leads to: a file in $TMPDIR that the ranks of one communicator map, with a pipe in it
/// from each to each. A rank holds a lock on the file, which its death releases.
class Meeting {
 public:
  static constexpr int kMostRanks = 8;

  /// For ncclGetUniqueId. The caller keeps it: an ID dies with its maker.
  [[nodiscard]] static std::shared_ptr<Meeting> call(ncclUniqueId& id);
  /// Null if the ID is used up or dead.
  [[nodiscard]] static std::shared_ptr<Meeting> find(const ncclUniqueId& id);

  Meeting(std::string path, Fd file);
  Meeting(const Meeting&) = delete;
  Meeting& operator=(const Meeting&) = delete;
  ~Meeting();

  /// A repeated rank or a differing size spoils the meeting, and nobody is told.
  void check_in(int rank, int size, const std::string& host, int device);
  [[nodiscard]] bool is_complete();
  [[nodiscard]] bool shares_a_gpu() const;

  void leave();
  [[nodiscard]] bool is_gone(int rank) const;
  [[nodiscard]] bool has_frozen_neighbour() const;

  /// Each moves as many bytes as it can now, and returns their number.
  [[nodiscard]] size_t send(int to, std::span<const std::byte> bytes);
  [[nodiscard]] size_t receive(int from, std::span<std::byte> bytes);

 private:
  struct Shared;

  /// The process that holds the lock on this byte: 0 if it is in another namespace, and -1 for none.
  [[nodiscard]] pid_t holder(int byte) const;
  void hold(int byte) const;

  std::string path_;
  Fd file_;
  Shared* shared_;
  bool is_host_ = false;
  int rank_ = -1;
  int size_ = 0;
};

}  // namespace roundel::stand_in
