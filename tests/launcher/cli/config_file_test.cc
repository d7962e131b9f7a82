#include "launcher/cli/config_file.h"

#include <catch2/catch.hpp>

#include "launcher/cli/horovod_settings.h"

namespace roundel::launcher {
namespace {

using Words = std::vector<std::string>;

struct Parsed {
  Words variables;
  Notes notes;
};

Parsed read(std::string_view yaml, const Words& flags = {}) {
  Parsed outcome;
  Arguments arguments({horovod_flags()}, flags);
  apply_config("c.yaml", yaml, arguments, outcome.notes);
  outcome.variables = horovod_variables(arguments, outcome.notes);
  return outcome;
}

TEST_CASE("a config file means the same however it was written") {
  for (const char* yaml : {
           "params:\n  fusion_threshold_mb: 1\nstall_check:\n  enabled: false\n",
           "\ufeff---\r\nparams:\r\n    fusion_threshold_mb: '1'  # small\r\nstall_check:\r\n  enabled: "
           "No\r\n...\r\n",
           R"({"params": {"fusion_threshold_mb": 1.0}, "stall_check": {"enabled": false}, "timeline": null})",
           "base: &base {fusion_threshold_mb: 1, enabled: on}\nparams: *base\nstall_check: {<<: *base, "
           "enabled: off}",
           "params: {fusion_threshold_mb: 9, fusion_threshold_mb: 1, cache_capacity: ~}\nstall_check: "
           "{enabled: 0}",
       }) {
    INFO(yaml);
    CHECK(read(yaml).variables == Words{"HOROVOD_FUSION_THRESHOLD=1048576", "HOROVOD_STALL_CHECK_DISABLE=1"});
  }
  CHECK(read("# nothing yet\n").notes == Notes{"c.yaml has no settings in it"});
}

TEST_CASE("a flag beats the file, also when it says what the default says") {
  CHECK(read("stall_check: {enabled: false}", {"--stall-check"}).variables ==
        Words{"HOROVOD_STALL_CHECK_DISABLE=0"});
  CHECK(read("autotune: {enabled: true, warmup_samples: 2}", {"--no-autotune"}).variables ==
        Words{"HOROVOD_AUTOTUNE=0"});
}

TEST_CASE("a detail is exported only with its feature") {
  CHECK(read("timeline: {mark_cycles: true}\nautotune: {log_file: a.csv}").variables.empty());
  CHECK(read("timeline: {mark_cycles: true}", {"--timeline-filename", "0"}).variables ==
        Words{"HOROVOD_TIMELINE=0", "HOROVOD_TIMELINE_MARK_CYCLES=1"});
}

TEST_CASE("unknown keys are ignored, but not in silence") {
  const Parsed outcome = read("level: INFO\nparams:\n  fusion-threshold-mb: 1\nzoo: [1]\n");
  CHECK(outcome.variables.empty());
  CHECK(outcome.notes == Notes{"c.yaml:1: ignoring the unknown key 'level'; indent it under logging",
                               "c.yaml:3: ignoring the unknown key 'params.fusion-threshold-mb'; did you "
                               "mean fusion_threshold_mb?",
                               "c.yaml:4: ignoring the unknown key 'zoo'"});
}

TEST_CASE("a bad config file is refused with the line") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"\ncontroller: jsrun", "c.yaml:2: controller must be gloo or mpi, not 'jsrun'"},
      {"params:\n  cache_capacity: -1", "c.yaml:2: params.cache_capacity must be a whole number from 0"},
      {"params:\n  cycle_time_ms: 1,5", "c.yaml:2: params.cycle_time_ms must be a number"},
      {"stall_check:\n  enabled: maybe", "c.yaml:2: stall_check.enabled must be true or false"},
      {"logging:\n  level: [INFO]", "c.yaml:2: logging.level must have one value"},
      {"timeline:\n  filename: \"a\\0b\"", "c.yaml:2: timeline.filename has a zero byte"},
      {"logging:\n  level:INFO", "c.yaml:1: logging must hold \"key: value\" lines"},
      {"logging:\n\tlevel: INFO", "c.yaml:2: YAML cannot be indented with tabs"},
      {"- params", "c.yaml:1: the file must hold"},
      {"a: 1\nb: c: d\n", "c.yaml:2: this is not YAML"},
      {"a: 1\n---\nb: 2", "c.yaml:3: this begins a second YAML document"},
      {" params: {}\nlogging: {level: INFO}\n", "c.yaml:2: "},
      {"timeline:\n  filename: \"a\nlogging:\n  level: INFO\n", "c.yaml:4: the file ends inside quotes"},
      {"a: " + std::string(30000, '['), "c.yaml:1: "},
      {"params: &loop {<<: *loop}", "limit of 100 '<<' merges"},
  };
  for (const auto& [yaml, cause] : cases) CHECK_THROWS_WITH(read(yaml), Catch::Contains(cause));
}

TEST_CASE("aliases that would expand to billions of nodes are not expanded") {
  std::string lists = "a0: &a0 [x]\n";
  std::string merges = "a0: &a0 {level: INFO}\n";
  for (int level = 1; level <= 60; ++level) {
    const std::string twice = concat("[*a", level - 1, ", *a", level - 1, ']');
    lists += concat('a', level, ": &a", level, ' ', twice, '\n');
    merges += concat('a', level, ": &a", level, " {<<: ", twice, "}\n");
  }
  CHECK(read(lists + "logging: {level: info}").variables == Words{"HOROVOD_LOG_LEVEL=INFO"});
  CHECK_THROWS_WITH(read(lists + "logging: {level: *a60}"), Catch::Contains("must have one value"));
  CHECK_THROWS_WITH(read(merges + "logging: *a60"), Catch::Contains("limit of 100 '<<' merges"));
}

}  // namespace
}  // namespace roundel::launcher
