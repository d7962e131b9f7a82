// The elastic state, in a job that loses nobody. tests/system has the jobs that do.
#include <optional>
#include <roundel/elastic.hpp>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

using Catch::Contains;

TEST_CASE("a sync spreads rank 0's state, and a restore brings the last commit back", "[cpu]") {
  const Context job;
  State state(job);
  std::vector<int> weights(70'000, job.rank() + 1);
  std::vector<int> lazy;
  std::string text = "from rank " + std::to_string(job.rank());
  state.track("weights", weights);
  state.track(
      "text", [&] { return text; }, [&](std::string_view saved) { text = saved; });
  if (job.rank() == 0) state.track("lazy", lazy = {7, 8});
  state.on_missing([&](const std::string& /*name*/, const roundel_tensor& wanted) {
    lazy.resize(wanted.shape[0]);
    return Tensor(lazy);
  });
  state.sync();
  CHECK((weights == std::vector<int>(70'000, 1)));
  CHECK(lazy == std::vector{7, 8});
  CHECK(text == "from rank 0");

  text += ", and longer";
  state.commit();
  weights[5] = lazy[0] = 0;
  text.clear();
  state.check_hosts();
  state.restore();
  CHECK(state.sequence() == 1);
  CHECK(weights[5] + lazy[0] == 8);
  CHECK(text == "from rank 0, and longer");

  state.forget("weights");
  state.commit();
  weights[5] = 0;
  state.restore();
  CHECK(weights[5] == 0);
}

TEST_CASE("a recovery rolls back, and sends the commit only where it is lacking", "[cpu]") {
  const Context job;
  std::optional<State> state(std::in_place, job);
  int value = 1;
  int loads = 0;
  const auto track = [&] {
    state->track(
        "value", [&] { return std::to_string(value); },
        [&](std::string_view saved) {
          value = std::stoi(std::string(saved));
          ++loads;
        });
  };
  track();
  state->sync();
  value = 2;
  state->commit();
  const bool forgets = job.rank() == 2;
  if (forgets) {
    state.emplace(job);
    track();
  }
  value = 3;
  loads = 0;
  job.barrier();
  state->recover();
  CHECK(value == 2);
  CHECK(loads == 1);
  CHECK(state->sequence() == 1);
  require_usable(job);
}

TEST_CASE("a rank that cannot take or save the state fails the call on all, and the job stays usable",
          "[cpu]") {
  const Context job;
  State state(job);
  const bool odd = job.rank() == job.size() - 1;
  std::vector<float> values(odd ? 3 : 2);
  state.track("values", values);
  if (job.size() > 1) {
    CHECK_THAT(error_of(ROUNDEL_MISMATCH, [&] { state.sync(); }),
               Contains("'values' as float32 [2], but this worker has float32 [3]") &&
                   Contains(odd ? "" : "could not take the state"));
  }
  state.track(
      "broken", [odd]() -> std::string { return odd ? throw std::length_error("no bytes") : ""; },
      [](std::string_view) {});
  CHECK_THROWS_WITH(state.commit(), Contains(odd ? "no bytes" : "could not save the state"));
  CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { State second(job); }), Contains("has a state already"));
  require_usable(job);
}

}  // namespace
}  // namespace roundel::tests
