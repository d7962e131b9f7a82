#include "table.h"

#include <cinttypes>
#include <cstdio>
#include <string>

namespace roundel::bench {
namespace {

/// The share of the size that the best algorithm must send over each rank's link.
double bus_factor(Kind kind, double ranks) {
  if (kind == Kind::kBroadcast) return 1;
  return (kind == Kind::kAllreduce ? 2 : 1) * (ranks - 1) / ranks;
}

}  // namespace

void print_heading(const Settings& settings, const Operation& operation, int ranks, int hosts) {
  std::printf("#\n# %s: %d rank%s on %d host%s, %s, %s buffers\n", std::string(operation.name).c_str(), ranks,
              ranks == 1 ? "" : "s", hosts, hosts == 1 ? "" : "s",
              settings.in_place ? "in place" : "out of place",
              settings.shared_buffers ? "shared" : "ordinary");
  std::printf("#%12s %12s %9s %8s %12s %12s %12s %8s\n", "size(B)", "count", "type", "op", "time(us)",
              "algbw(GB/s)", "busbw(GB/s)", "wrong");
}

void print_row(const Subject& subject, size_t count, int ranks, const Measurement& measurement) {
  const Kind kind = subject.operation.kind;
  const size_t bytes = count * subject.type.bytes;
  const double bandwidth = static_cast<double>(bytes) / measurement.seconds / 1e9;
  const std::string type(kind == Kind::kBarrier ? "-" : subject.type.name);
  const std::string op(subject.reduction ? subject.reduction->name : "-");
  std::printf("%13zu %12zu %9s %8s %12.2f %12.3f %12.3f %8" PRIu64 "\n", bytes, count, type.c_str(),
              op.c_str(), measurement.seconds * 1e6, bandwidth, bandwidth * bus_factor(kind, ranks),
              measurement.wrong);
  std::fflush(stdout);
}

}  // namespace roundel::bench
