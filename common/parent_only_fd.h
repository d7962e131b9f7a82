#pragma once

#include <cstdint>

#include "common/fd.h"

namespace roundel {

/// How many fork() calls lie between this process and the one that first asked. An object that remembers the
/// value can tell that it has been copied into a child, where its threads do not exist.
[[nodiscard]] uint64_t fork_depth() noexcept;

/// Owns a descriptor that is closed in the child at every fork(), so that a data loader which outlives its
/// parent does not keep the parent's connections open.
class ParentOnlyFd {
 public:
  explicit ParentOnlyFd(Fd fd);
  ParentOnlyFd(const ParentOnlyFd&) = delete;
  ParentOnlyFd& operator=(const ParentOnlyFd&) = delete;
  ~ParentOnlyFd();

  [[nodiscard]] int get() const noexcept { return fd_.get(); }

 private:
  Fd fd_;
};

}  // namespace roundel
