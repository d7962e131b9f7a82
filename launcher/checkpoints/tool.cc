#include "launcher/checkpoints/tool.h"

#include <sys/stat.h>

#include <set>

#include "checkpoint/folder.h"
#include "control/descriptors.h"
#include "launcher/checkpoints/safetensors.h"
#include "launcher/text/refusal.h"
#include "launcher/text/table.h"

namespace roundel::launcher {
namespace {

void print(const std::string& text) {
  if (const int error = write_all(STDOUT_FILENO, text)) throw_errno("write to standard output", error);
}

void complain(const std::string& text) { (void)write_all(STDERR_FILENO, concat("roundel: ", text, '\n')); }

bool is_folder(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) throw_errno("read " + path);
  return S_ISDIR(status.st_mode);
}

std::vector<checkpoint::Listed> finished_files(const std::string& folder) {
  std::vector<checkpoint::Listed> files = checkpoint::list_folder(folder);
  std::erase_if(files, [](const checkpoint::Listed& file) { return !file.is_finished; });
  if (files.empty()) refuse(folder, " holds no checkpoint; name the folder that --checkpoint-dir had");
  return files;
}

void list_files(const std::string& folder) {
  std::vector<Row> rows{{"COMMIT", "BYTES", "WRITTEN", "FILE"}};
  for (const checkpoint::Listed& file : finished_files(folder)) {
    struct stat status {};
    // A running job may just have removed it.
    if (::stat(file.path.c_str(), &status) != 0) continue;
    rows.push_back({concat(file.sequence), concat(status.st_size),
                    time_text(std::chrono::system_clock::from_time_t(status.st_mtime)),
                    file.path.filename()});
  }
  print(align(rows));
}

void list_contents(const std::string& path) {
  const checkpoint::Reader file = checkpoint::open_whole(path);
  const Contents contents = find_contents(file);
  std::vector<Row> rows{{"NAME", "TYPE", "SHAPE OR VALUE"}};
  for (const NamedTensor& tensor : contents.tensors) {
    std::string shape;
    for (const int64_t length : tensor.shape) shape += concat(shape.empty() ? "" : ", ", length);
    rows.push_back({one_line(tensor.name), std::string(tensor.type), concat('[', shape, ']')});
  }
  for (const std::string& name : contents.opaque) rows.push_back({one_line(name), "pickled", "-"});
  for (const auto& [name, value] : contents.scalars) rows.push_back({one_line(name), "-", one_line(value)});
  print(align(rows));
}

int verify(const std::string& path) {
  int status = 0;
  for (const checkpoint::Listed& file :
       is_folder(path) ? finished_files(path) : std::vector<checkpoint::Listed>{{.path = path}}) {
    try {
      checkpoint::Reader(file.path).verify();
      print(file.path.string() + " is whole\n");
    } catch (const checkpoint::Damage& damage) {
      print(concat(file.path.string(), " is damaged: ", damage.what(), '\n'));
      status = 1;
    }
  }
  return status;
}

void keep_only(const std::string& attribute, Contents& contents) {
  std::set<std::string> attributes;
  for (const NamedTensor& tensor : contents.tensors)
    attributes.insert(tensor.name.substr(0, tensor.name.find('.')));
  const auto is_other = [&](const std::string& name) { return !(name + '.').starts_with(attribute + '.'); };
  std::erase_if(contents.opaque, is_other);
  std::erase_if(contents.tensors, [&](const NamedTensor& tensor) { return is_other(tensor.name); });
  for (NamedTensor& tensor : contents.tensors) {
    if (tensor.name != attribute) tensor.name.erase(0, attribute.size() + 1);
  }
  if (!contents.tensors.empty() || !contents.opaque.empty()) return;
  std::string names;
  for (const std::string& name : attributes)
    names += concat(names.empty() ? "; it has " : ", ", one_line(name));
  refuse("the checkpoint has no tensor under ", in_quotes(attribute), names);
}

void export_tensors(const CheckpointTask& task) {
  const checkpoint::Reader file = checkpoint::open_whole(task.path);
  Contents contents = find_contents(file);
  if (!task.only.empty()) keep_only(task.only, contents);
  for (const std::string& name : contents.opaque)
    complain(one_line(name) + " is left out, since only Python can rebuild it; roundel.torch.load reads it");
  const size_t count = contents.tensors.size();
  if (count == 0) refuse(file.path().string(), " has no tensor to export");
  write_safetensors(task.target, std::move(contents));
  print(
      concat("wrote ", counted(count, "tensor"), " of commit ", file.sequence(), " to ", task.target, '\n'));
}

}  // namespace

int run_checkpoint_task(const CheckpointTask& task) {
  try {
    switch (task.verb) {
      case CheckpointTask::Verb::kList: (is_folder(task.path) ? list_files : list_contents)(task.path); break;
      case CheckpointTask::Verb::kVerify: return verify(task.path);
      case CheckpointTask::Verb::kExport: export_tensors(task); break;
    }
    return 0;
  } catch (const Failure& failure) {
    complain(failure.what());
    return 1;
  }
}

}  // namespace roundel::launcher
