// The program that bench/compare launches. For each workload and size, rank 0 prints one line:
//
//   result RANKS WORKLOAD BYTES SECONDS_PER_RUN SECONDS_PER_CORE_ROUND_TRIP RUNS
//   result RANKS WORKLOAD BYTES SECONDS EXTRA_BYTES                                (for "memory")
#include <fcntl.h>
#include <sys/file.h>

#include <charconv>
#include <climits>
#include <functional>
#include <iostream>
#include <map>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "allreduce.h"
#include "backend.h"
#include "common/fd.h"
#include "resident_memory.h"
#include "timing_loop.h"
#include "transfers.h"

namespace timing {
namespace {

constexpr const char* kUsage =
    R"(usage: time_LIBRARY WORKLOAD:BYTES...          time each, as in allreduce/in-place:1024
       time_LIBRARY memory WORKLOAD:BYTES...   find the peak memory of each, beyond its buffers
       time_LIBRARY once                       join, do one checked allreduce and leave
       time_LIBRARY idle FILE                  between two allreduces, all ranks wait for a lock on FILE
       time_LIBRARY waiting FILE               only rank 0 does, and the others wait for it in the second
A WORKLOAD is timed back to back, unless it ends in one of these:
       /rewritten   call by call, with the input written anew before each; all ranks must be on one machine
       /sustained   as the mean of one long batch, for busy cores; not for a sum in place, which would overflow
)";

using MakeWorkload = std::function<std::unique_ptr<Workload>(Backend&, size_t count)>;

MakeWorkload allreduce_as(AllreduceForm form) {
  return [form](Backend& backend, size_t count) { return make_allreduce(backend, count, form); };
}

const std::map<std::string, MakeWorkload> kWorkloads = {
    {"allreduce/in-place", allreduce_as({.in_place = true})},
    {"allreduce/out-of-place", allreduce_as({})},
    {"allreduce/in-place/shared", allreduce_as({.in_place = true, .library_buffers = true})},
    {"allreduce/out-of-place/shared", allreduce_as({.library_buffers = true})},
    {"allreduce/200-async",
     [](Backend& backend, size_t count) { return make_async_allreduces(backend, count, 200); }},
    {"broadcast", make_broadcast},
    {"allgather", make_allgather},
    {"reducescatter", make_reducescatter},
    {"alltoall", make_alltoall},
    {"copy", make_copy},
};

const std::map<std::string, Method> kMethods = {{"/rewritten", Method::kRewritten},
                                                {"/sustained", Method::kSustained}};

struct Point {
  std::string name;  // The workload's, and then the method's.
  std::string workload = name;
  Method method = Method::kBackToBack;
  size_t bytes = 0;
};

Point parse_point(const std::string& text) {
  const size_t colon = text.find(':');
  Point point{text.substr(0, colon)};
  for (const auto& [suffix, method] : kMethods) {
    if (!point.name.ends_with(suffix)) continue;
    point.workload.resize(point.name.size() - suffix.size());
    point.method = method;
  }
  if (!kWorkloads.contains(point.workload)) {
    std::string known;
    for (const auto& entry : kWorkloads) known += " " + entry.first;
    throw std::invalid_argument("unknown workload in '" + text + "'; choose from" + known);
  }
  const char* const end = text.data() + text.size();
  const bool whole = std::from_chars(text.data() + colon + 1, end, point.bytes).ptr == end;
  // MPI counts elements in an int.
  if (!whole || point.bytes == 0 || point.bytes % sizeof(float) != 0 ||
      point.bytes / sizeof(float) > INT_MAX) {
    throw std::invalid_argument("the size in '" + text + "' must be a multiple of 4, from 4 to below 8 GiB");
  }
  return point;
}

void run_checked(Workload& workload) {
  workload.prepare();
  workload.run();
  workload.verify(1);
}

void run_once() {
  const std::unique_ptr<Backend> backend = join_job();
  run_checked(*make_allreduce(*backend, 2, {}));
  if (backend->rank() == 0) std::cout << "reduced over " << backend->size() << " ranks" << std::endl;
}

void rest(const std::string& lock_path, bool all_ranks) {
  const roundel::Fd lock(open(lock_path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!lock) throw std::invalid_argument("cannot open '" + lock_path + "'");
  const std::unique_ptr<Backend> backend = join_job();
  const std::unique_ptr<Workload> workload = make_allreduce(*backend, size_t{1} << 18, {});
  run_checked(*workload);
  if (backend->rank() == 0) std::cout << backend->size() << " ranks rest" << std::endl;
  if ((all_ranks || backend->rank() == 0) && flock(lock.get(), LOCK_SH) != 0) {
    throw std::runtime_error("cannot lock '" + lock_path + "'");
  }
  run_checked(*workload);
}

std::vector<Point> parse_points(std::span<const std::string> arguments) {
  if (arguments.empty()) throw std::invalid_argument("name a workload and a size");
  std::vector<Point> points;
  points.reserve(arguments.size());
  for (const std::string& argument : arguments) points.push_back(parse_point(argument));
  return points;
}

void report(Backend& backend, const std::vector<Point>& points,
            const std::function<void(Workload&, Method, std::ostream&)>& print_figures) {
  // Held back, since output wakes the launcher, which would take a core from the ranks being timed.
  std::ostringstream results;
  for (const auto& [name, workload, method, bytes] : points) {
    results << "result " << backend.size() << ' ' << name << ' ' << bytes << ' ';
    print_figures(*kWorkloads.at(workload)(backend, bytes / sizeof(float)), method, results);
    results << '\n';
  }
  if (backend.rank() == 0) std::cout << results.str() << std::flush;
}

void time_points(const std::vector<Point>& points) {
  const std::unique_ptr<Backend> backend = join_job();
  TimingLoop loop(*backend);
  report(*backend, points, [&](Workload& workload, Method method, std::ostream& line) {
    const Measurement measured = loop.measure(workload, method);
    line << measured.run << ' ' << measured.core_round_trip << ' ' << measured.runs;
  });
}

/// All that the library takes from its start counts, including what it keeps from earlier workloads.
void weigh_points(const std::vector<Point>& points) {
  const size_t before_joining = resident_bytes();
  const std::unique_ptr<Backend> backend = join_job();
  report(*backend, points, [&](Workload& workload, Method /*method*/, std::ostream& line) {
    reset_peak_resident_bytes();
    const double seconds = time_batch(*backend, workload, 1);
    const auto ours = static_cast<double>(before_joining + workload.buffer_bytes());
    line << seconds << ' ' << backend->maximum(static_cast<double>(peak_resident_bytes()) - ours);
  });
}

void run_cases(std::span<const std::string> arguments) {
  const std::string mode = arguments.empty() ? "" : arguments[0];
  if (mode == "once" && arguments.size() == 1) {
    run_once();
  } else if ((mode == "idle" || mode == "waiting") && arguments.size() == 2) {
    rest(arguments[1], mode == "idle");
  } else if (mode == "memory") {
    weigh_points(parse_points(arguments.subspan(1)));
  } else {
    time_points(parse_points(arguments));
  }
}

}  // namespace
}  // namespace timing

int main(int argc, char** argv) {
  try {
    timing::run_cases(std::vector<std::string>(argv + 1, argv + argc));
    return 0;
  } catch (const std::invalid_argument& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n' << timing::kUsage;
    return 2;
  } catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
  }
}
