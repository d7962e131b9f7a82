#include "runtime/agent/other_launchers.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "common/failure.h"
#include "runtime/support/environment.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

struct Sign {
  const char* size_variable;
  const char* launcher;
};

// SLURM_NTASKS is no sign, since a batch script's one process has it too.
constexpr std::array<Sign, 8> kSigns{
    {{"OMPI_COMM_WORLD_SIZE", "mpirun"},
     {"MV2_COMM_WORLD_SIZE", "mpirun"},
     {"SLURM_STEP_NUM_TASKS", "srun"},
     {"PMI_SIZE", "mpirun"},
     {"MPI_LOCALNRANKS", "mpirun"},
     {"JSM_NAMESPACE_SIZE", "jsrun"},
     {"HOROVOD_SIZE", "Horovod's launcher, or by a script that drops ROUNDEL_AGENT"},
     {"WORLD_SIZE", "torchrun or the like"}}};

std::string for_shell(const std::string& word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("-_./=:,+@%").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), plain)) return word;
  std::string text;
  for (const char c : word) text += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return concat('\'', text, '\'');
}

std::string own_command() {
  std::ifstream words("/proc/self/cmdline");
  std::string command;
  for (std::string word; std::getline(words, word, '\0');) command += concat(' ', for_shell(word));
  return printable(command, 1000);
}

}  // namespace

void refuse_other_launchers() {
  for (const auto& [name, launcher] : kSigns) {
    const long size = std::strtol(variable(name).c_str(), nullptr, 10);
    if (size < 2) continue;
    refuse("this process is one of ", size, " started by ", launcher, " (", name,
           " says so), and its variables do not tell them how to find each other. Start them with:\n  "
           "roundel run -np ",
           size, own_command(), "\nIf each is meant to run on its own, set ROUNDEL_ALONE=1");
  }
}

}  // namespace roundel::runtime
