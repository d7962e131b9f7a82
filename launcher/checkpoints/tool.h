#pragma once

#include <string>

namespace roundel::launcher {

/// `roundel checkpoint list`, `verify` and `export`.
struct CheckpointTask {
  enum class Verb { kList, kVerify, kExport };

  Verb verb = Verb::kList;
  std::string path;      ///< A commit's file or folder of parts, or a folder of commits.
  std::string target{};  ///< Of an export, like the next.
  std::string only{};    ///< An attribute of the state, or empty for all.
};

/// Prints its findings or its error, and returns the exit status.
[[nodiscard]] int run_checkpoint_task(const CheckpointTask& task);

}  // namespace roundel::launcher
