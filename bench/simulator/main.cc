#include <cstdio>
#include <stdexcept>

#include "bench/simulator/checker.h"
#include "bench/simulator/options.h"

namespace roundel::simulator {
namespace {

/// What the rows of a table have in common.
struct Table {
  const std::string& hosts;
  const std::string& network;
  const std::string& operation;
  const Layout& layout;
  const Cluster& cluster;
};

void check(const Layout& layout, const Call& call) {
  Planner planner(layout);
  Checker checker(layout);
  for (const Stage& stage : stages_of(layout, planner, call)) {
    if (stage.contract) checker.check(stage.schedules, stage.contract());
  }
}

const char* simulated_part(const Prediction& prediction) {
  if (prediction.is_one_host) return prediction.is_extrapolated ? "one host, first slabs" : "one host";
  return prediction.is_extrapolated ? "first slabs" : "all";
}

void print_table(const Options& options, const Table& table, Operation operation) {
  if (!options.prints_json) {
    std::printf("%s on %s, %s network: %.4g Gbit/s, %.4g us one way\n%7s %13s %13s %6s  %-21s  %s\n",
                table.operation.c_str(), table.hosts.c_str(), table.network.c_str(),
                table.cluster.bandwidth * 8e-9, table.cluster.one_way() * 1e6, "size", "predicted us",
                "bound us", "ratio", "simulated", "plan");
  }
  Predictor predictor(table.cluster, table.layout, options.effort);
  for (const auto& [size, bytes] : options.sizes) {
    // An alltoall has at least a byte for each member.
    const bool has_parts = operation == Operation::kAlltoall;
    const Call call{operation, has_parts ? round_up(bytes, table.layout.size()) : bytes, options.type,
                    options.is_reproducible};
    if (options.checks) check(table.layout, call);
    const Prediction prediction = predictor.predict(call);
    const double least = bound(table.cluster, table.layout, call);
    if (options.prints_json) {
      std::printf(R"({"hosts": "%s", "network": "%s", "operation": "%s", "bytes": %zu, "plan": "%s", )"
                  R"("simulated": "%s", "seconds": %.6g, "bound": %.6g, "ratio": %.4f})"
                  "\n",
                  table.hosts.c_str(), table.network.c_str(), table.operation.c_str(), bytes,
                  prediction.plan.c_str(), simulated_part(prediction), prediction.seconds, least,
                  prediction.seconds / least);
    } else {
      std::printf("%7s %13.0f %13.0f %6.2f  %-21s  %s\n", size.c_str(), prediction.seconds * 1e6, least * 1e6,
                  prediction.seconds / least, simulated_part(prediction), prediction.plan.c_str());
    }
    std::fflush(stdout);
  }
  if (!options.prints_json) std::puts(options.checks ? "The results are right.\n" : "");
}

void print_tables(const Options& options) {
  for (const auto& [hosts, sizes] : options.hosts) {
    const Layout layout = layout_of(sizes);
    for (const auto& [network, cluster] : options.networks) {
      for (const auto& [name, operation] : options.operations)
        print_table(options, {hosts, network, name, layout, cluster}, operation);
    }
  }
}

}  // namespace
}  // namespace roundel::simulator

int main(int argc, char** argv) {
  namespace simulator = roundel::simulator;
  try {
    const simulator::Options options =
        simulator::parse_options(std::vector<std::string>(argv + 1, argv + argc));
    if (options.wants_help) {
      std::fputs(simulator::kUsage, stdout);
    } else {
      simulator::print_tables(options);
    }
    return 0;
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "simulate: %s; see simulate --help\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "simulate: %s\n", error.what());
    return 1;
  }
}
