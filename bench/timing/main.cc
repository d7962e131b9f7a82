// The program that bench/compare launches. For each size, rank 0 prints one line:
//
//   result RANKS WORKLOAD BYTES SECONDS_PER_RUN SECONDS_PER_CORE_ROUND_TRIP
#include <charconv>
#include <climits>
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "allreduce.h"
#include "backend.h"
#include "timing_loop.h"

namespace timing {
namespace {

constexpr const char* kUsage =
    R"(usage: time_LIBRARY WORKLOAD:BYTES...   time each, as in allreduce/in-place:1024
       time_LIBRARY once                join, do one checked allreduce and leave
)";

using MakeWorkload = std::unique_ptr<Workload> (*)(Backend&, size_t count);

const std::map<std::string, MakeWorkload> kWorkloads = {
    {"allreduce/in-place", allreduce_in_place},
    {"allreduce/out-of-place", allreduce_out_of_place},
};

struct Point {
  std::string workload;
  size_t bytes = 0;
};

Point parse_point(const std::string& text) {
  const size_t colon = text.find(':');
  Point point{text.substr(0, colon)};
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

void run_once() {
  const std::unique_ptr<Backend> backend = join_job();
  const std::unique_ptr<Workload> workload = allreduce_out_of_place(*backend, 2);
  workload->prepare();
  workload->run();
  workload->verify(1);
  if (backend->rank() == 0) std::cout << "reduced over " << backend->size() << " ranks" << std::endl;
}

void time_points(const std::vector<std::string>& arguments) {
  if (arguments.empty()) throw std::invalid_argument("name a workload and a size");
  std::vector<Point> points;
  points.reserve(arguments.size());
  for (const std::string& argument : arguments) points.push_back(parse_point(argument));

  const std::unique_ptr<Backend> backend = join_job();
  CoreProbe probe(*backend);
  // Held back, since output wakes the launcher, which would take a core from the ranks being timed.
  std::ostringstream results;
  for (const auto& [name, bytes] : points) {
    const Measurement seconds =
        measure(*backend, probe, *kWorkloads.at(name)(*backend, bytes / sizeof(float)));
    results << "result " << backend->size() << ' ' << name << ' ' << bytes << ' ' << seconds.run << ' '
            << seconds.core_round_trip << '\n';
  }
  if (backend->rank() == 0) std::cout << results.str() << std::flush;
}

}  // namespace
}  // namespace timing

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (arguments.size() == 1 && arguments[0] == "once") {
      timing::run_once();
    } else {
      timing::time_points(arguments);
    }
    return 0;
  } catch (const std::invalid_argument& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n' << timing::kUsage;
    return 2;
  } catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
  }
}
