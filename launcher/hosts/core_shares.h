#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace roundel::launcher {

/// Divides cores among the workers that compete for them, which several hosts' do if those are one machine.
/// Does no I/O.
class CoreShares {
 public:
  /// The host's `workers` draw on a pool of `cores`, as do those of any other host that names the same
  /// `pool`.
  void enter(uint32_t host, uint32_t workers, const std::string& pool, double cores);

  /// Whole cores for each worker of the host: its share of its tightest pool, and at least 1. No more than
  /// `most_workers` are busy at once.
  [[nodiscard]] uint32_t share(uint32_t host, uint32_t most_workers = UINT32_MAX) const;

 private:
  struct Pool {
    double cores = 0;
    uint32_t workers = 0;
  };

  std::map<std::string, Pool> pools_;
  std::multimap<uint32_t, const Pool*> pools_by_host_;
};

}  // namespace roundel::launcher
