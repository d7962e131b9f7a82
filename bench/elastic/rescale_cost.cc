// The time that the launcher's state machine takes for one rescale: a worker dies, and all others rejoin.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "launcher/membership/membership.h"

namespace {

using namespace roundel;
using namespace roundel::launcher;

constexpr uint32_t kSlots = 8;
constexpr uint32_t kRescales = 9;

double median_seconds(uint32_t hosts) {
  Membership membership(std::vector<Host>(hosts, {"host", kSlots}),
                        {.policy = {.on_failure = Policy::OnFailure::kReplace}});
  uint64_t formed = 0;
  const auto feed = [&](const Event& event) {
    for (const Action& action : membership.on(event, {}))
      formed += std::holds_alternative<action::Form>(action) ? 1 : 0;
  };
  const auto worker = [](uint32_t number) { return WorkerId{number / kSlots, number % kSlots}; };
  for (uint32_t host = 0; host < hosts; ++host) feed(event::HostReady{host});

  std::vector<double> times;
  for (uint32_t dead = 0; dead <= kRescales; ++dead) {
    const auto start = std::chrono::steady_clock::now();
    if (dead > 0) feed(event::Ended{worker(dead - 1), 137, "killed"});
    for (uint32_t number = dead; number < hosts * kSlots; ++number) {
      feed(event::Left{worker(number), {1, dead}, event::Left::Cause::kConsequence, "left"});
      feed(event::Arrived{worker(number), {true, {{1, dead}, dead}}});
    }
    if (dead > 0)
      times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  if (formed != kRescales + 1) throw std::runtime_error("a generation did not form");
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main() try {
  std::printf("%8s %8s %12s %22s\n", "hosts", "workers", "rescale", "divided by n log2 n");
  for (const uint32_t hosts : {16, 64, 256, 1024, 4096, 16384}) {
    const double seconds = median_seconds(hosts);
    const double workers = hosts * kSlots;
    std::printf("%8u %8.0f %9.3f ms %19.1f ns\n", hosts, workers, seconds * 1e3,
                seconds * 1e9 / workers / std::log2(workers));
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rescale_cost: %s\n", error.what());
  return 1;
}
