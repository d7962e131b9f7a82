#pragma once

#include <span>
#include <string>

#include "launcher/cli/flag.h"
#include "launcher/cli/request.h"

// Each parse_ function reads the words after one subcommand, and the files and variables that they refer to.
// It starts nothing: main.cc carries the Request out. A usage error is thrown as Failure.

namespace roundel::launcher {

inline constexpr Flag kJobFlag{"--job", "PID", "The launcher's process id, if you have several jobs here"};

[[nodiscard]] Request parse_agent(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_bench(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_checkpoint(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_completion(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_doctor(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_drain(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_keygen(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_pod(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_pod_gc(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_status(std::span<const std::string> words, Notes& notes);

// Their flags. Those of `run` are in run_command.h.
[[nodiscard]] FlagGroups agent_flags();
[[nodiscard]] FlagGroups bench_flags();
[[nodiscard]] FlagGroups checkpoint_flags();
[[nodiscard]] FlagGroups doctor_flags();
[[nodiscard]] FlagGroups drain_flags();
[[nodiscard]] FlagGroups pod_flags();
[[nodiscard]] FlagGroups status_flags();
[[nodiscard]] inline FlagGroups only_help_flag() { return {{"Options", {kHelpFlag}}}; }

/// `roundel run --dry-run`: the ring as a table, one host a row in rank order, and the settings. Of the
/// hosts, it resolves and contacts only those whose GPUs must be counted. Throws Failure if one of them
/// cannot tell.
[[nodiscard]] Reply dry_run(const DryRun& request, Notes& notes);

/// The text of --check-build: what this build supports, and what this machine has for it. Starts an agent
/// to find out. Throws Failure.
[[nodiscard]] std::string report_build();

}  // namespace roundel::launcher
