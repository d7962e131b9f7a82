#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>

#include "common/concat.h"

namespace roundel {

/// Something went wrong that a user can act on. The text says what happened, where, and what to do.
/// Broken invariants are std::logic_error instead.
class Failure : public std::runtime_error {
 public:
  enum class Kind {
    kInvalidArgument,  ///< Bad input, refused before anything was done with it.
    kMismatch,         ///< Ranks disagree about an operation.
    kAborted,          ///< A peer or the job went away.
    kUnsupported,      ///< Valid input that this build cannot serve.
    kSystem,           ///< The operating system refused something.
    kGpuMemory,        ///< This worker's GPU is out of memory.
    kHostsChanged,     ///< Nothing is wrong: workers are joining or leaving.
    kDismissed,        ///< Nothing is wrong: the job does not need this worker.
  };

  template <class First, class... Rest>
  Failure(Kind kind, const First& first, const Rest&... rest)
      : std::runtime_error(concat(first, rest...)), kind_(kind) {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

/// Throws a kInvalidArgument failure.
template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Pieces&... pieces) {
  throw Failure(Failure::Kind::kInvalidArgument, pieces...);
}

/// The system's words for an errno value.
[[nodiscard]] std::string errno_text(int error);

/// Throws a kSystem failure that reads "cannot <action>: <the system's words>".
[[noreturn]] void throw_errno(std::string_view action, int error = errno);

}  // namespace roundel
