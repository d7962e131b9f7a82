#include "launcher/cli/elastic_flags.h"

#include "launcher/hosts/placement.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

using OnFailure = Policy::OnFailure;
using std::chrono::seconds;

constexpr uint32_t kMaxSeconds = 7 * 86'400;
constexpr uint32_t kMaxCount = 1'000'000'000;

Policy::Cooldown read_cooldown(const Given& given) {
  constexpr uint32_t kLongest = 3600;
  const std::vector<std::string_view> bounds = fields_of(given.value, ' ');
  if (bounds.size() != 2)
    refuse(given.origin, " needs two numbers of seconds, as in ", given.origin, " 10 600");
  const uint32_t least = parse_whole(given.origin + ": the first number", bounds[0], 1, kLongest);
  return {seconds(least),
          seconds(parse_whole(given.origin + ": the second number", bounds[1], least, kLongest))};
}

OnFailure read_on_failure(const Arguments& arguments, Dialect dialect) {
  const Given* given = arguments.find("--on-failure");
  if (arguments.has("--max-restarts")) {
    if (given != nullptr) refuse("--on-failure and --max-restarts exclude each other; drop one");
    if (read_spares(arguments) != 0)
      refuse(
          "--spares and --max-restarts exclude each other, since a restart starts all workers anew; drop "
          "one");
    return OnFailure::kRestart;
  }
  if (given == nullptr && !asks_for_changing_size(arguments) && read_spares(arguments) == 0)
    return OnFailure::kStop;
  if (given == nullptr) return dialect == Dialect::kHorovod ? OnFailure::kBanHost : OnFailure::kReplace;
  if (lowered(given->value) == "replace") return OnFailure::kReplace;
  if (lowered(given->value) != "ban-host")
    refuse("--on-failure must be replace or ban-host, not ", in_quotes(given->value));
  return OnFailure::kBanHost;
}

void read_sizes(const Arguments& arguments, Options& options) {
  Policy& policy = options.elastic.policy;
  const std::optional<uint32_t> least = arguments.whole("--min-num-proc", 1, kMaxWorkers);
  const std::optional<uint32_t> most = arguments.whole("--max-num-proc", 1, kMaxWorkers);
  const bool knows_slots = !policy.discovers && !depends_on_gpus(options.hosts);
  policy.spares = read_spares(arguments);
  const uint32_t slots = count_slots(options.hosts);
  policy.first_size = options.workers.exactly.value_or(
      least.value_or(knows_slots && slots > policy.spares ? slots - policy.spares : 1));
  if (most && !options.workers.exactly) policy.first_size = std::min(policy.first_size, *most);
  policy.min_size = least.value_or(policy.first_size);
  const bool is_fixed = !asks_for_changing_size(arguments) && options.workers.exactly;
  policy.max_size = most.value_or(is_fixed ? policy.first_size : kMaxWorkers);
  if (policy.min_size > policy.max_size || policy.first_size > policy.max_size) {
    const bool is_least = policy.min_size > policy.max_size && least;
    refuse(is_least ? "--min-np " : "-np ", is_least ? policy.min_size : policy.first_size,
           " is above --max-np ", policy.max_size, "; lower the first, or raise the second");
  }
  if (policy.min_size > policy.first_size) {
    refuse("--min-np ", policy.min_size, " is above -np ", policy.first_size,
           ", which is the size to start with; lower the first, or raise the second");
  }
  if (knows_slots && slots < policy.first_size + policy.spares) refuse(policy.explain_lack_of_slots(slots));
}

void read_checkpoints(const Arguments& arguments, Options& options) {
  const std::string folder = arguments.text("--checkpoint-dir");
  if (!folder.empty()) options.program.exports.push_back("ROUNDEL_CHECKPOINT_DIR=" + folder);
  if (const auto interval = arguments.whole("--checkpoint-interval", 0, kMaxSeconds)) {
    if (folder.empty()) refuse("--checkpoint-interval needs --checkpoint-dir");
    options.program.exports.push_back(concat("ROUNDEL_CHECKPOINT_INTERVAL=", *interval));
  }
  if (const auto keep = arguments.whole("--checkpoint-keep", 1, kMaxCount)) {
    if (folder.empty()) refuse("--checkpoint-keep needs --checkpoint-dir");
    options.program.exports.push_back(concat("ROUNDEL_CHECKPOINT_KEEP=", *keep));
  }
  options.elastic.policy.has_checkpoints = !folder.empty() || !variable("ROUNDEL_CHECKPOINT_DIR").empty();
}

}  // namespace

FlagGroup elastic_flags() {
  return {"Elastic training",
          {{"--min-np --min-num-proc", "N",
            "Go on with as few workers as this; -np is then the size to start with"},
           {"--max-np --max-num-proc", "N", "Take in workers up to this many (default: every slot)"},
           {"--spares", "N", "Keep this many more workers started, which take over lost ranks at once"},
           {"--host-discovery-script", "COMMAND",
            "Prints the hosts, one NAME:SLOTS a line; it runs every second", "hosts"},
           {"--slots-per-host", "N", "For a discovered host that has no slot count"},
           {"--on-failure", "replace|ban-host",
            "What becomes of a failed worker's slot (default: replace; horovodrun: ban-host)"},
           {"--blacklist-cooldown-range", "LO HI",
            "Seconds until a banned host or slot is tried again (default: never)"},
           {"--host-timeout", "SECONDS",
            "Silence after which a host or worker is lost (default: 5; in a static job, 60)"},
           {"--hang-timeout", "SECONDS",
            "Replace a rank that the others have waited so long for; restart or fail a job that cannot "
            "(default: never; with roundel.distributed.elastic, 1800)"},
           {"--elastic-timeout", "SECONDS",
            "How long to wait with too few slots (default: HOROVOD_ELASTIC_TIMEOUT, or 600)"},
           {"--reset-limit", "N", "Fail when the job would change more often than this"},
           {"--checkpoint-dir", "DIR", "Also write commits there, and resume from the newest"},
           {"--checkpoint-interval", "SECONDS", "The least time between two checkpoints (default: 60)"},
           {"--checkpoint-keep", "N", "How many checkpoints stay in the folder (default: 2)"},
           {"--max-restarts", "N",
            "For programs without Roundel's state: after a failure, start all workers again"}}};
}

bool asks_for_changing_size(const Arguments& arguments) {
  const Given* hosts = arguments.find("hosts");
  return arguments.has("--min-num-proc") || (hosts != nullptr && hosts->origin == "--host-discovery-script");
}

uint32_t read_spares(const Arguments& arguments) {
  return arguments.whole("--spares", 0, kMaxWorkers).value_or(0);
}

void read_elastic(const Arguments& arguments, Dialect dialect, Options& options, Notes& notes) {
  ElasticOptions& elastic = options.elastic;
  Policy& policy = elastic.policy;
  if (const auto timeout = arguments.whole("--host-timeout", 1, 86'400))
    elastic.host_timeout = seconds(*timeout);
  if (const auto timeout = arguments.whole("--hang-timeout", 1, kMaxSeconds))
    policy.hang_timeout = seconds(*timeout);
  read_checkpoints(arguments, options);
  policy.on_failure = read_on_failure(arguments, dialect);
  if (policy.is_static()) {
    for (const char* flag : {"--max-num-proc", "--slots-per-host", "--blacklist-cooldown-range",
                             "--elastic-timeout", "--reset-limit"}) {
      if (options.connect.runs_on_nodes() && flag == std::string_view("--slots-per-host")) continue;
      if (const Given* given = arguments.find(flag))
        notes.push_back(given->origin + " has no effect without --min-np or --host-discovery-script");
    }
    return;
  }

  policy.discovers = options.hosts.empty();
  if (policy.discovers) elastic.discovery_script = arguments.text("hosts");
  elastic.slots_per_host = arguments.whole("--slots-per-host", 1, kMaxSlots).value_or(0);
  if (elastic.slots_per_host != 0 && !policy.discovers && !options.connect.runs_on_nodes())
    notes.emplace_back("--slots-per-host has no effect without --host-discovery-script; use -np or --max-np");
  read_sizes(arguments, options);
  if (policy.on_failure == OnFailure::kBanHost && options.hosts.size() == 1) {
    refuse("a failure would ban the only host; give two or more hosts, or use --on-failure replace");
  }
  if (const Given* given = arguments.find("--blacklist-cooldown-range"))
    policy.cooldown = read_cooldown(*given);
  if (const auto timeout = arguments.whole("--elastic-timeout", 1, kMaxSeconds)) {
    policy.patience = seconds(*timeout);
  } else if (const std::string inherited = variable("HOROVOD_ELASTIC_TIMEOUT"); !inherited.empty()) {
    policy.patience = seconds(parse_whole("HOROVOD_ELASTIC_TIMEOUT", inherited, 1, kMaxSeconds));
  }
  policy.reset_limit = arguments.whole("--reset-limit", 0, kMaxCount);
  policy.max_restarts = arguments.whole("--max-restarts", 0, kMaxCount).value_or(0);
  if (policy.rescales()) options.program.exports.emplace_back("HOROVOD_ELASTIC=1");
}

}  // namespace roundel::launcher
