#include "launcher/cli/horovod_settings.h"

#include <array>

namespace roundel::launcher {
namespace {

using enum SettingType;

constexpr std::string_view kNoCycle = "operations start at once, with no cycle timer";
constexpr std::string_view kOwnCache = "the runtime sizes its own cache of operations";
constexpr std::string_view kOwnHierarchy = "collectives always work within each host, then across hosts";
constexpr std::string_view kNoTuning = "there is no cycle time or hierarchy to tune";
constexpr std::string_view kNoController = "Roundel uses neither MPI nor Gloo";
constexpr std::string_view kNoMpirun = "there is no mpirun; use -x to set variables";
constexpr std::string_view kNoPinning =
    "workers are bound as --bind-to says; for anything else, put taskset or numactl in the command";
constexpr std::string_view kNoStreams = "GPU operations run in one order, on one stream";
constexpr std::string_view kNoCheckCache = "hosts are checked at every start";

constexpr HorovodSetting autotune_detail(Flag flag, SettingType type, std::string_view variable,
                                         std::string_view config_key) {
  return {flag, type, variable, config_key, "", "HOROVOD_AUTOTUNE", kNoTuning};
}

// clang-format off
constexpr auto kSettings = std::to_array<HorovodSetting>({
    {{"--fusion-threshold-mb", "MB", "Most MiB of tensors that travel as one; 0 turns fusion off"},
     kMegabytes, "HOROVOD_FUSION_THRESHOLD", "params.fusion_threshold_mb"},
    {{"--timeline-filename", "FILE", "Where to write a trace of the operations"},
     kPath, "HOROVOD_TIMELINE", "timeline.filename"},
    {{"--timeline-mark-cycles", "", "Mark the cycles in that trace"},
     kSwitch, "HOROVOD_TIMELINE_MARK_CYCLES", "timeline.mark_cycles", "--no-timeline-mark-cycles",
     "HOROVOD_TIMELINE"},
    {{"--stall-check", "", "Report operations that some ranks do not join (default)"},
     kOffSwitch, "HOROVOD_STALL_CHECK_DISABLE", "stall_check.enabled", "--no-stall-check"},
    {{"--stall-check-warning-time-seconds", "SECONDS", "How long an operation may wait before that report"},
     kWhole, "HOROVOD_STALL_CHECK_TIME_SECONDS", "stall_check.warning_time_seconds"},
    {{"--stall-check-shutdown-time-seconds", "SECONDS", "How long before it fails (default: 0, for never)"},
     kWhole, "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", "stall_check.shutdown_time_seconds"},
    {{"--log-level", "LEVEL", "TRACE, DEBUG, INFO, WARNING (default), ERROR or FATAL"},
     kLevel, "HOROVOD_LOG_LEVEL", "logging.level"},
    {{"--no-log-hide-timestamp --log-with-timestamp", "", "Put the time in log lines (default)"},
     kOffSwitch, "HOROVOD_LOG_HIDE_TIME", "logging.with_timestamp",
     "--log-hide-timestamp --log-without-timestamp"},
    {{"--tcp", "", "Keep NCCL off InfiniBand"}, kSwitch, "NCCL_IB_DISABLE"},
    {newer({"--torch-backend", "roundel", "Run torch.distributed on Roundel, whichever back end the script names"}),
     kBackend, "ROUNDEL_TORCH_BACKEND", "torch.backend"},

    {.flag = {"--disable-cache"}, .moot = kNoCheckCache},
    {{"--cycle-time-ms", "MS"}, kReal, "HOROVOD_CYCLE_TIME", "params.cycle_time_ms", "", "", kNoCycle},
    {{"--cache-capacity", "N"}, kWhole, "HOROVOD_CACHE_CAPACITY", "params.cache_capacity", "", "", kOwnCache},
    {{"--hierarchical-allreduce"}, kSwitch, "HOROVOD_HIERARCHICAL_ALLREDUCE", "params.hierarchical_allreduce",
     "--no-hierarchical-allreduce", "", kOwnHierarchy},
    {{"--hierarchical-allgather"}, kSwitch, "HOROVOD_HIERARCHICAL_ALLGATHER", "params.hierarchical_allgather",
     "--no-hierarchical-allgather", "", kOwnHierarchy},
    {{"--torus-allreduce"}, kSwitch, "HOROVOD_TORUS_ALLREDUCE", "params.torus_allreduce",
     "--no-torus-allreduce", "", kOwnHierarchy},
    {{"--autotune"}, kSwitch, "HOROVOD_AUTOTUNE", "autotune.enabled", "--no-autotune", "", kNoTuning},
    autotune_detail({"--autotune-log-file", "FILE"}, kPath, "HOROVOD_AUTOTUNE_LOG", "autotune.log_file"),
    autotune_detail({"--autotune-warmup-samples", "N"}, kWhole,
                    "HOROVOD_AUTOTUNE_WARMUP_SAMPLES", "autotune.warmup_samples"),
    autotune_detail({"--autotune-steps-per-sample", "N"}, kWhole,
                    "HOROVOD_AUTOTUNE_STEPS_PER_SAMPLE", "autotune.steps_per_sample"),
    autotune_detail({"--autotune-bayes-opt-max-samples", "N"}, kWhole,
                    "HOROVOD_AUTOTUNE_BAYES_OPT_MAX_SAMPLES", "autotune.bayes_opt_max_samples"),
    autotune_detail({"--autotune-gaussian-process-noise", "X"}, kFraction,
                    "HOROVOD_AUTOTUNE_GAUSSIAN_PROCESS_NOISE", "autotune.gaussian_process_noise"),
    {{"--gloo", "", "", "controller", "gloo"}, kController, "", "controller", "", "", kNoController},
    {.flag = {"--mpi", "", "", "controller", "mpi"}, .type = kController, .moot = kNoController},
    {.flag = {"--jsrun", "", "", "controller", "jsrun"}, .type = kController, .moot = kNoController},
    {{"--mpi-threads-disable"}, kSwitch, "HOROVOD_MPI_THREADS_DISABLE", "library_options.mpi_threads_disable",
     "--no-mpi-threads-disable", "", kNoController},
    {{"--gloo-timeout-seconds", "SECONDS"}, kWhole, "HOROVOD_GLOO_TIMEOUT_SECONDS",
     "library_options.gloo_timeout_seconds", "", "", kNoController},
    {.flag = {"--mpi-args", "ARGUMENTS"}, .type = kText, .moot = kNoMpirun},
    {.flag = {"--binding-args", "ARGUMENTS"}, .type = kText, .moot = kNoPinning},
    {{"--thread-affinity", "CORE"}, kWhole, "HOROVOD_THREAD_AFFINITY", "library_options.thread_affinity",
     "", "", kNoPinning},
    {{"--num-nccl-streams", "N"}, kWhole, "HOROVOD_NUM_NCCL_STREAMS", "library_options.num_nccl_streams",
     "", "", kNoStreams},
});
// clang-format on

}  // namespace

std::span<const HorovodSetting> horovod_settings() { return kSettings; }

FlagGroup horovod_flags() {
  FlagGroup group{"Variables for the workers' library", {}};
  for (const HorovodSetting& setting : kSettings) {
    group.flags.push_back(setting.flag);
    if (setting.opposite.empty()) continue;
    group.flags.push_back(
        {setting.opposite, "", setting.moot.empty() ? "Do not" : "", setting.flag.setting(), "0"});
  }
  return group;
}

}  // namespace roundel::launcher
