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

/// A commit of a partitioned state is a folder too.
bool is_one_commit(const std::string& path) { return !is_folder(path) || checkpoint::holds_parts(path); }

std::vector<checkpoint::Listed> finished_files(const std::string& folder) {
  std::vector<checkpoint::Listed> files = checkpoint::list_folder(folder);
  std::erase_if(files, [](const checkpoint::Listed& file) { return !file.is_finished; });
  if (files.empty()) refuse(folder, " holds no checkpoint; name the folder that --checkpoint-dir had");
  return files;
}

uint64_t bytes_in(const std::filesystem::path& folder) {
  uint64_t bytes = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    if (struct stat status{}; ::stat(file->path().c_str(), &status) == 0) bytes += status.st_size;
  }
  return bytes;
}

std::string parts_text(const std::filesystem::path& commit) {
  try {
    return concat(checkpoint::find_parts(commit).count);
  } catch (const checkpoint::Damage& damage) {
    return concat("incomplete: ", damage.what());
  }
}

void list_files(const std::string& folder) {
  std::vector<Row> rows{{"COMMIT", "BYTES", "WRITTEN", "FILE"}};
  for (const checkpoint::Listed& file : finished_files(folder)) {
    struct stat status {};
    // A running job may just have removed it.
    if (::stat(file.path.c_str(), &status) != 0) continue;
    const bool has_parts = S_ISDIR(status.st_mode);
    rows.push_back({concat(file.sequence), has_parts ? concat(bytes_in(file.path)) : concat(status.st_size),
                    time_text(std::chrono::system_clock::from_time_t(status.st_mtime)),
                    file.path.filename()});
    if (!has_parts) continue;
    rows.back().push_back(parts_text(file.path));
    rows.front().resize(rows.back().size(), "PARTS");
  }
  for (Row& row : rows) row.resize(rows.front().size(), "-");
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
  for (Row& row : rows) {
    if (contents.per_rank.contains(row.front())) row.back() += " (of rank 0)";
  }
  print(align(rows));
}

/// False if a running job has removed it.
bool verify_in_folder(const std::filesystem::path& commit) {
  std::optional<checkpoint::Reader> reader;
  checkpoint::retry_if_changed(commit.parent_path(), [&] {
    reader.reset();
    if (struct stat status{}; ::lstat(commit.c_str(), &status) != 0 && errno == ENOENT) return;
    reader.emplace(commit).keep_open();
  });
  if (reader) reader->verify();
  return reader.has_value();
}

int verify(const std::string& path) {
  int status = 0;
  for (bool has_read_one = false; !has_read_one;) {
    for (const checkpoint::Listed& file :
         is_one_commit(path) ? std::vector<checkpoint::Listed>{{.path = path}} : finished_files(path)) {
      try {
        // A file that is named by itself may be one rank's part.
        if (file.path == path)
          is_folder(path) ? checkpoint::Reader(path).verify() : checkpoint::FileReader(path).verify();
        else if (!verify_in_folder(file.path))
          continue;
        print(file.path.string() + " is whole\n");
      } catch (const checkpoint::Damage& damage) {
        print(concat(file.path.string(), " is damaged: ", damage.what(), '\n'));
        status = 1;
      }
      has_read_one = true;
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
  raise_descriptor_limit();
  try {
    switch (task.verb) {
      case CheckpointTask::Verb::kList:
        (is_one_commit(task.path) ? list_contents : list_files)(task.path);
        break;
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
