#include "checkpoint/folder.h"

#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <random>
#include <set>

namespace roundel::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "commit-";
constexpr std::string_view kPassedOver = "passed-over";
constexpr int kMostReadAttempts = 20;

std::string name_for(uint64_t sequence) {
  const std::string digits = concat(sequence);
  return concat(kPrefix, std::string(digits.size() < 12 ? 12 - digits.size() : 0, '0'), digits, ".roundel");
}

std::vector<Listed> list_newest_first(const fs::path& folder) {
  std::vector<Listed> files = list_folder(folder);
  std::ranges::reverse(files);
  return files;
}

bool is_a_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// Some file systems have nothing to sync.
bool sync_names(const fs::path& folder) {
  const Fd directory(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return directory && (::fsync(directory.get()) == 0 || errno == EINVAL);
}

bool is_passed_over(const Listed& file) { return ::access((file.path / kPassedOver).c_str(), F_OK) == 0; }

bool passes(const std::function<void()>& check) {
  try {
    check();
    return true;
  } catch (const Damage&) {
    return false;
  }
}

std::set<fs::path> list_with_parts(const fs::path& folder) {
  std::set<fs::path> paths;
  for (const Listed& file : list_folder(folder)) {
    paths.insert(file.path);
    std::error_code error;
    for (fs::directory_iterator part(file.path, error), end; !error && part != end; part.increment(error))
      paths.insert(part->path());
  }
  return paths;
}

void keep_and_verify(Reader& reader) {
  reader.keep_open();
  reader.verify();
}

}  // namespace

std::vector<Listed> list_folder(const fs::path& folder) {
  std::vector<Listed> files;
  std::error_code error;
  for (fs::directory_iterator file(folder, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    const std::string name = file->path().filename();
    uint64_t sequence = 0;
    if (name.starts_with(kPrefix))
      std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), sequence);
    const std::string finished = name_for(sequence);
    if (name == finished || name.starts_with(finished + ".part"))
      files.push_back({sequence, file->path(), name == finished});
  }
  if (error && error != std::errc::no_such_file_or_directory)
    throw_errno(concat("list the checkpoints in ", folder.string()), error.value());
  std::ranges::sort(files, {}, &Listed::sequence);
  return files;
}

std::optional<Reader> read_newest(const fs::path& folder, const std::function<void(Reader&)>& read) {
  bool would_bury_work = false;
  for (const auto& [sequence, path, is_finished] : list_newest_first(folder)) {
    if (!is_finished) continue;
    try {
      Reader reader(path);
      read(reader);
      return reader;
    } catch (const Damage& damage) {
      std::fprintf(stderr, "roundel: passing over the checkpoint %s: %s\n", path.c_str(), damage.what());
      // Commit 0 comes before the first step.
      would_bury_work = would_bury_work || sequence != 0;
    }
  }
  if (!would_bury_work) return std::nullopt;
  refuse("no checkpoint in ", folder.string(), " is whole; to start afresh, move them away");
}

void retry_if_changed(const fs::path& folder, const std::function<void()>& read) {
  for (int attempt = 1;; ++attempt) {
    const std::set<fs::path> before = list_with_parts(folder);
    try {
      return read();
    } catch (const Failure&) {
      if (list_with_parts(folder) == before) throw;
    }
    if (attempt == kMostReadAttempts) {
      refuse("a job removes the checkpoints in ", folder.string(),
             " before they can be read; raise its --checkpoint-keep or --checkpoint-interval");
    }
  }
}

Reader open_whole(const fs::path& path) {
  if (is_a_folder(path) && !holds_parts(path)) {
    std::optional<Reader> newest;
    retry_if_changed(path, [&] {
      if (newest = read_newest(path, keep_and_verify); newest) return;
      refuse(path.string(),
             " holds no checkpoint; name the folder that --checkpoint-dir had, or a file in it");
    });
    if (newest) return std::move(*newest);
  }
  try {
    Reader reader(path);
    keep_and_verify(reader);
    return reader;
  } catch (const Damage& damage) {
    refuse(path.string(), " is no whole checkpoint: ", damage.what(),
           "; name its folder to get the newest one that is");
  }
}

void FolderWriter::probe() {
  if (can_rename_) return;
  const std::string action = concat("write checkpoints to ", folder_.string());
  std::error_code error;
  if (fs::create_directories(folder_, error); error) throw_errno(action, error.value());
  const std::string first = folder_ / concat(".probe", std::random_device()());
  const std::string second = first + ".renamed";
  Fd file(::open(first.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  const int cause = file && ::write(file.get(), "\n", 1) == 1 && ::fsync(file.get()) == 0 ? 0 : errno;
  file.reset();
  const bool has_renamed = cause == 0 && ::rename(first.c_str(), second.c_str()) == 0;
  ::unlink((has_renamed ? second : first).c_str());
  if (cause != 0) throw_errno(action, cause);
  can_rename_ = has_renamed;
}

void FolderWriter::mark_passed_over(uint64_t sequence) const {
  for (const Listed& file : list_folder(folder_)) {
    if (file.sequence > sequence)
      Fd(::open((file.path / kPassedOver).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)).reset();
  }
}

void FolderWriter::write(const Commit& commit) {
  if (known_whole_ == commit.sequence) return;
  if (commit.part) return write_part(commit, *commit.part);
  const fs::path path = folder_ / name_for(commit.sequence);
  prune(commit.sequence, std::max<size_t>(keep_ - 1, 1));
  try {
    put_in_place(commit, path);
  } catch (const Failure&) {
    // A writer that has died may have left a file that takes the room.
    bool has_removed = false;
    for (const Listed& file : list_folder(folder_)) {
      if (file.sequence < commit.sequence || (file.is_finished && is_whole(file))) continue;
      std::error_code error;
      has_removed = (fs::remove_all(file.path, error) != 0 && !error) || has_removed;
    }
    if (!has_removed) throw;
    put_in_place(commit, path);
  }
  known_whole_ = commit.sequence;
  // The new name must be on the disk before an old file leaves it.
  if (sync_names(folder_) && keep_ == 1) prune(commit.sequence, 0);
}

void FolderWriter::write_part(const Commit& commit, const PartId& part) {
  const fs::path folder = folder_ / name_for(commit.sequence);
  const fs::path path = folder / name_of(part);
  probe();
  if (part.number == 0) prune(commit.sequence, std::max<size_t>(keep_ - 1, 1));
  // The job has resumed from a file of that name, or has passed over it.
  if (!is_a_folder(folder) && is_whole({commit.sequence, folder})) return;
  ::unlink((is_a_folder(folder) ? folder / kPassedOver : folder).c_str());
  std::error_code error;
  if (fs::create_directory(folder, error); error && !is_a_folder(folder))
    throw_errno(concat("write the checkpoint ", folder.string()), error.value());
  if (can_rename_ == false || !fs::exists(path, error)) put_in_place(commit, path);
  if (sync_names(folder) && sync_names(folder_) && keep_ == 1 && is_whole({commit.sequence, folder}))
    prune(commit.sequence, 0);
}

void FolderWriter::put_in_place(const Commit& commit, const fs::path& path) {
  probe();
  if (can_rename_ == true) {
    // Another holder of the commit may be writing it too.
    const std::string unfinished = concat(path.string(), ".part", std::random_device()());
    write_file(unfinished, commit);
    if (::rename(unfinished.c_str(), path.c_str()) != 0) {
      const int error = errno;
      ::unlink(unfinished.c_str());
      throw_errno(concat("write the checkpoint ", path.string()), error);
    }
  } else if (::access(path.c_str(), F_OK) != 0 || !passes([&] { FileReader(path).verify(); })) {
    // A reader tells a torn file by its length and its checksum.
    ::unlink(path.c_str());
    write_file(path, commit);
  }
}

bool FolderWriter::is_whole(const Listed& file) const {
  if (::access(file.path.c_str(), F_OK) != 0) return false;
  if (known_whole_ == file.sequence) return true;
  if (!is_a_folder(file.path)) return passes([&] { FileReader(file.path).verify(); });
  // It would take too long to read what all ranks have written.
  return !is_passed_over(file) && passes([&] {
    const PartId first = find_parts(file.path);
    for (PartId part = first; can_rename_ == false && part.number < part.count; ++part.number)
      with_part(file.path, part, [](const FileReader& /*has_its_length*/) {});
  });
}

void FolderWriter::prune(uint64_t sequence, size_t count) {
  size_t kept = 0;
  bool spares_unfinished = count != 0;
  for (const Listed& file : list_newest_first(folder_)) {
    if (file.sequence >= sequence) continue;
    const bool has_parts = is_a_folder(file.path);
    if (file.is_finished && kept < count && ((kept != 0 && !has_parts) || is_whole(file))) {
      ++kept;
      continue;
    }
    // Another rank may still be writing there.
    if (has_parts && kept == 0 && !is_passed_over(file) && std::exchange(spares_unfinished, false)) continue;
    std::error_code error;
    fs::remove_all(file.path, error);
    if (error && error != std::errc::no_such_file_or_directory && !std::exchange(has_warned_, true)) {
      const std::string cause = errno_text(error.value());
      std::fprintf(stderr, "roundel: cannot remove the old checkpoint %s: %s; the folder will keep growing\n",
                   file.path.c_str(), cause.c_str());
    }
  }
}

}  // namespace roundel::checkpoint
