#pragma once

#include <span>
#include <string>

#include "launcher/cli/request.h"

// Each function reads the words after one subcommand, and the files and variables that they refer to. It
// starts nothing: main.cc carries the Request out. A usage error is thrown as Failure.

namespace roundel::launcher {

[[nodiscard]] Request parse_agent(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_bench(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_doctor(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_drain(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_keygen(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_pod(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_status(std::span<const std::string> words, Notes& notes);

}  // namespace roundel::launcher
