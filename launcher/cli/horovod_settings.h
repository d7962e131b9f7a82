#pragma once

#include <span>
#include <string_view>

#include "launcher/cli/arguments.h"
#include "launcher/output/job_output.h"
#include "launcher/text/refusal.h"

namespace roundel::launcher {

enum class SettingType {
  kSwitch,      ///< Exported as 1 or 0.
  kOffSwitch,   ///< The same, but the variable says that the thing is off.
  kWhole,       ///< Not negative.
  kMegabytes,   ///< Exported in bytes.
  kReal,        ///< Not negative.
  kFraction,    ///< From 0 to 1.
  kPath,        ///< Not empty.
  kText,        ///< Anything.
  kLevel,       ///< Of the log.
  kController,  ///< gloo, mpi or jsrun.
  kBackend,     ///< Of torch.distributed.
};

/// A setting, most often Horovod's, that is a variable for the workers, or that has no purpose here, or both.
struct HorovodSetting {
  Flag flag;
  SettingType type = SettingType::kSwitch;
  std::string_view variable = {};
  std::string_view config_key = {};  ///< Such as "params.cache_capacity".
  std::string_view opposite = {};    ///< Names of the flag that turns a switch off.
  std::string_view needs = {};       ///< The variable is exported only if this one is, and is not 0.
  std::string_view moot = {};        ///< Why it has no effect, if so.
};

/// Each comes after the one that it needs.
[[nodiscard]] std::span<const HorovodSetting> horovod_settings();

/// The flags of those settings.
[[nodiscard]] FlagGroup horovod_flags();

/// Checks each of Horovod's settings that was given, and returns their variables as NAME=value.
/// Notes those that have no effect. Throws Failure.
[[nodiscard]] std::vector<std::string> horovod_variables(const Arguments& arguments, Notes& notes);

/// The launcher's share of the log settings. Inherited variables count where no flag or key is given.
[[nodiscard]] LogOptions read_log_options(const Arguments& arguments);

}  // namespace roundel::launcher
