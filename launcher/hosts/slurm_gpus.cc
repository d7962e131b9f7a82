#include "launcher/hosts/slurm_gpus.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "control/child.h"
#include "control/descriptors.h"
#include "control/split.h"
#include "launcher/text/plain_lines.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

struct Gpus {
  std::string type;  ///< May be empty.
  uint32_t count = 0;
};

/// A list of generic resources, as in "gres:gpu:2,gres:nic:1", "cpu=2,gres/gpu:a100=2" or "gpu:2(IDX:0,2)".
struct Resources {
  std::vector<Gpus> gpus;
  std::vector<std::string> others;

  [[nodiscard]] uint32_t gpu_count() const {
    uint32_t count = 0;
    for (const Gpus& each : gpus) count += each.count;
    return count;
  }

  [[nodiscard]] bool has_type(const std::string& type) const {
    return !type.empty() && std::ranges::count(gpus, type, &Gpus::type) != 0;
  }
};

Resources parse_resources(std::string list) {
  for (size_t open = 0; (open = list.find('(')) != std::string::npos;)
    list.erase(open, std::min(list.find(')', open), list.size()) + 1 - open);
  std::ranges::replace(list, '=', ':');
  Resources resources;
  for (std::string& item : split(list, ',')) {
    if (item.starts_with("gres:") || item.starts_with("gres/")) item.erase(0, 5);
    std::vector<std::string> parts = split(item, ':');
    if (parts.empty() || parts[0] != "gpu") {
      resources.others.push_back(item);
      continue;
    }
    Gpus& gpus = resources.gpus.emplace_back(Gpus{.count = 1});
    if (is_digits(parts.back())) {
      gpus.count = parse_whole("a count of GPUs", parts.back(), 0, kMaxWorkers);
      parts.pop_back();
    }
    if (parts.size() > 1) gpus.type = parts[1];
  }
  return resources;
}

/// A job, or one component of a heterogeneous one.
struct JobRecord {
  Resources per_job;
  Resources per_node;
  Resources per_task;
  std::map<std::string, Resources> held;  ///< By node.
};

/// By job id. For the first job of an array, the report covers the others too.
std::map<std::string, JobRecord> parse_records(std::string_view report) {
  std::map<std::string, JobRecord> records;
  JobRecord* record = nullptr;
  for (const std::string_view line : fields_of(report, '\n')) {
    const std::vector<std::string> words = split(line, ' ');
    if (words.empty()) continue;
    const std::string key = words[0].substr(0, words[0].find('=') + 1);
    const std::string value = words[0].substr(key.size());
    if (line.starts_with("JobId=")) record = &records[value];
    if (record == nullptr) continue;
    if (key == "TresPerJob=") record->per_job = parse_resources(value);
    if (key == "TresPerNode=") record->per_node = parse_resources(value);
    if (key == "TresPerTask=") record->per_task = parse_resources(value);
    if (key == "Nodes=" && words.back().starts_with("GRES=")) {
      const Resources held = parse_resources(words.back().substr(5));
      for (const Host& host : parse_allocation(value, "")) record->held[host.name] = held;
    }
  }
  return records;
}

/// Slurm lets a step name only the types that the job has named.
std::vector<Gpus> as_asked_for(const JobRecord& record, const Resources& held) {
  if (!record.per_node.gpus.empty()) return record.per_node.gpus;
  std::vector<Gpus> typed = held.gpus;
  std::erase_if(typed, [&](const Gpus& gpus) {
    return !record.per_job.has_type(gpus.type) && !record.per_task.has_type(gpus.type);
  });
  return typed.empty() ? std::vector<Gpus>{{.count = held.gpu_count()}} : typed;
}

/// For the first `count` of those GPUs.
std::vector<std::string> flags_for(const JobRecord& record, const std::vector<Gpus>& offered,
                                   uint32_t count) {
  // Slurm 22.05 refuses a --gres that is more than the job has on any other node.
  const bool is_per_node = !record.per_node.gpus.empty();
  std::string gres;
  std::string total;
  for (const auto& [type, available] : offered) {
    const uint32_t taken = std::min(available, count);
    count -= taken;
    if (taken != 0)
      (is_per_node ? gres : total) +=
          concat(is_per_node ? ",gpu:" : ",", type, type.empty() ? "" : ":", taken);
  }
  // A step that names any generic resource inherits no other.
  for (const std::string& other : record.per_node.others) gres += ',' + other;
  std::vector<std::string> flags;
  if (!total.empty()) flags.push_back("--gpus=" + total.substr(1));
  if (!gres.empty()) flags.push_back("--gres=" + gres.substr(1));
  return flags;
}

void enter_component(JobRecord& record, const std::vector<SlurmNode*>& nodes) {
  std::vector<uint32_t> counts;
  for (const SlurmNode* node : nodes) {
    Resources& held = record.held[node->name];
    held.gpus = as_asked_for(record, held);
    const uint64_t for_tasks =
        node->tasks_were_asked_for ? uint64_t{record.per_task.gpu_count()} * node->tasks : 0;
    counts.push_back(std::min<uint64_t>(held.gpu_count(), for_tasks != 0 ? for_tasks : kMaxSlots));
  }
  if (const uint32_t total = record.per_job.gpu_count()) counts = deal(total, counts);
  for (size_t index = 0; index < nodes.size(); ++index) {
    SlurmNode& node = *nodes[index];
    node.gpus = counts[index];
    if (node.gpus != 0) node.gpu_flags = flags_for(record, record.held[node.name].gpus, node.gpus);
  }
}

/// What it prints on both streams. Throws Failure.
std::string run_scontrol(const std::string& program, const std::string& job_id,
                         std::chrono::seconds timeout) {
  EventLoop loop;
  const Fd input = open_null();
  const Fd output = make_memory_file("");
  std::optional<Exit> exit;
  const Child child(loop,
                    {.program = program,
                     .arguments = {"scontrol", "--details", "show", "job", job_id},
                     .environment = own_environment(),
                     .input = input.get(),
                     .output = output.get(),
                     .error = output.get()},
                    [&](Exit ended) {
                      exit = ended;
                      loop.stop();
                    });
  Timer deadline(loop);
  deadline.start(timeout, [&] { loop.stop(); });
  loop.run();
  if (!exit) refuse("it has not ended after ", timeout.count(), " s, which is --start-timeout");
  std::string text;
  ::lseek(output.get(), 0, SEEK_SET);
  while (read_some(output.get(), text)) {
  }
  if (exit->status() == 0) return text;
  const std::vector<std::string> words = last_plain_lines(text, 1);
  refuse("it ", exit->describe(), words.empty() ? "" : ": " + words[0]);
}

}  // namespace

void enter_gpus(std::string_view report, std::vector<SlurmNode>& allocation) {
  std::map<std::string, JobRecord> records = parse_records(report);
  std::map<std::string, std::vector<SlurmNode*>> components;
  for (SlurmNode& node : allocation) {
    if (!records[node.job_id].held.contains(node.name)) refuse("it does not list the node ", node.name);
    components[node.job_id].push_back(&node);
  }
  for (const auto& [id, nodes] : components) enter_component(records[id], nodes);
}

bool ask_for_gpus(std::vector<SlurmNode>& allocation, std::chrono::seconds timeout, Notes& notes) try {
  const std::optional<std::string> program = find_program("scontrol", variable("PATH"), ".");
  const std::string& job_id = allocation.front().job_id;
  if (!program || !is_digits(job_id)) return false;
  enter_gpus(run_scontrol(*program, job_id, timeout), allocation);
  return true;
} catch (const Failure& failure) {
  notes.push_back(concat("cannot learn the job's GPUs from scontrol: ", failure.what()));
  return false;
}

std::string find_uninheritable_request() {
  for (const std::string& each : own_environment()) {
    const std::string name = each.substr(0, std::min(each.find('='), each.find("_HET_GROUP_")));
    if (name == "SLURM_GPUS" || name == "SLURM_GPUS_PER_TASK" || name == "SLURM_NTASKS_PER_GPU" ||
        (name == "SLURM_TRES_PER_TASK" && each.find("gpu") != std::string::npos)) {
      return each;
    }
  }
  return {};
}

}  // namespace roundel::launcher
