#pragma once

#include <string>

// What the launchers of MPI offer their processes for a first exchange. An MPI library in this process may
// use the same before or afterwards. Once used, each is finalized at exit(0), or the launcher would call the
// exit abnormal. All throw Failure.

namespace roundel::runtime {

/// Whether the launcher serves PMIx, and its library can be loaded.
[[nodiscard]] bool has_pmix();

/// Every rank calls it, and gets the text of rank 0.
[[nodiscard]] std::string broadcast_by_pmix(int rank, const std::string& text);

/// The name that the launcher at the other end of PMI_FD has for this job.
[[nodiscard]] std::string job_name_by_pmi();

/// As broadcast_by_pmix().
[[nodiscard]] std::string broadcast_by_pmi(int rank, const std::string& text);

}  // namespace roundel::runtime
