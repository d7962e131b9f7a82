#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/job/options.h"

// What torchrun's flags say about where a job runs and what its workers get.

namespace roundel::launcher {

/// Whether the job has torchrun's way of saying its size: --nproc-per-node, --standalone or --nnodes. It then
/// has torchrun's defaults where Roundel's differ.
[[nodiscard]] bool is_sized_like_torchrun(const Arguments& arguments);

void fall_back_on_torchrun_grace(Arguments& arguments);

/// The slots that --nproc-per-node gives this machine, if it is there. Throws Failure.
[[nodiscard]] std::optional<Host> read_processes_per_node(const Arguments& arguments);

/// The value of a flag that names a host, or "" without it. Throws Failure.
[[nodiscard]] std::string read_host_name(const Arguments& arguments, std::string_view key);

/// As read_cluster(), for such a job on this machine alone.
[[nodiscard]] Options read_one_node(Arguments& arguments, Notes& notes);

[[nodiscard]] EntryPoint read_entry_point(const Arguments& arguments);

/// Completes options whose connections have been read. Returns the variables that the flags set, as
/// NAME=value. Throws Failure.
[[nodiscard]] std::vector<std::string> read_torchrun_settings(const Arguments& arguments, Options& options,
                                                              Notes& notes);

}  // namespace roundel::launcher
