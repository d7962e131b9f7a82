#include "launcher/status/stalls/inspector.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

using namespace std::chrono_literals;

/// Plays workers that each wait for at most one operation from time 0 on, and answer at once.
class Scene {
 public:
  Scene(std::vector<std::string> titles, StallSettings settings)
      : titles_(std::move(titles)),
        inspector_({{.name = "a", .slots = static_cast<uint32_t>(titles_.size())}}, std::move(settings)) {}

  /// The whole seconds at which something was said, and what.
  std::vector<std::pair<int, std::string>> play(Duration length) {
    std::vector<std::pair<int, std::string>> said;
    for (Duration time = 1s; time <= length; time += 250ms) {
      const StallInspector::Step step = inspector_.step(Time(time));
      for (uint32_t rank = 0; rank < titles_.size() && (time == 1s || step.inquiry != 0); ++rank) {
        inspector_.hear(rank, activity(titles_[rank], time, step.inquiry), Time(time));
      }
      if (!step.report.empty())
        said.emplace_back(time / 1s, step.stalled && step.stalled->kind == event::Stalled::Kind::kHang
                                         ? "fatal"
                                         : step.report);
    }
    return said;
  }

  std::vector<int> times(Duration length) {
    std::vector<int> seconds;
    for (const auto& [second, text] : play(length)) seconds.push_back(second);
    return seconds;
  }

 private:
  static wire::Activity activity(const std::string& title, Duration age, uint64_t inquiry) {
    wire::Activity activity;
    activity.set_inquiry(inquiry);
    if (title.empty()) return activity;
    wire::Activity::Set& set = *activity.add_sets();
    set.set_joined(title == "join");
    set.add_keys(std::hash<std::string>()(title));
    wire::Activity::Wait& wait = *set.add_oldest();
    wait.set_key(set.keys(0));
    wait.set_title(title);
    wait.set_milliseconds(age.count());
    return activity;
  }

  std::vector<std::string> titles_;
  StallInspector inspector_;
};

TEST_CASE("a stall is reported once in each warning period") {
  CHECK(Scene({"x", "x", ""}, {}).times(200s) == std::vector{60, 120, 180});
}

TEST_CASE("a deadlock is reported within seconds, and then as a stall") {
  CHECK(Scene({"x", "y", "join"}, {}).times(130s) == std::vector{1, 60, 120});
}

TEST_CASE("the shutdown time is kept whatever the warning period") {
  const auto said = Scene({"x", ""}, {.hang_timeout = 70s}).play(200s);
  REQUIRE(said.size() == 2);
  CHECK(said[1] == std::pair<int, std::string>(70, "fatal"));
}

TEST_CASE("a long join is no stall") { CHECK(Scene({"join", ""}, {.hang_timeout = 70s}).play(200s).empty()); }

TEST_CASE("a long transfer is no deadlock, but is reported in time") {
  const auto said = Scene({"x", "x"}, {}).play(100s);
  REQUIRE(said.size() == 1);
  CHECK_THAT(said[0].second,
             Catch::StartsWith("x has not finished after 60 s, although all its ranks have submitted it"));
}

TEST_CASE("with the check off, nothing is said") {
  CHECK(Scene({"x", "y"}, {.warn_after = {}}).play(200s).empty());
}

}  // namespace
}  // namespace roundel::launcher
