#include "runtime/elastic/checkpoint_file.h"

#define XXH_INLINE_ALL
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <map>
#include <random>

#include "common/failure.h"
#include "common/fd.h"

namespace roundel::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::array<char, 8> kMagic{'R', 'O', 'U', 'N', 'D', 'E', 'L', '\n'};
constexpr uint64_t kFormat = 1;
constexpr std::string_view kPrefix = "commit-";
constexpr std::string_view kSuffix = ".roundel";

struct Head {
  std::array<char, 8> magic;
  uint64_t format;
  uint64_t sequence;
  uint64_t index_bytes;
  uint64_t content_bytes;
};

/// A file that is not whole.
struct Damage {
  const char* what;
};

template <class T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }

  void add(std::span<const std::byte> bytes) { XXH3_64bits_update(&state_, bytes.data(), bytes.size()); }
  [[nodiscard]] uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

std::string name_for(uint64_t sequence) {
  const std::string digits = concat(sequence);
  return concat(kPrefix, std::string(digits.size() < 12 ? 12 - digits.size() : 0, '0'), digits, kSuffix);
}

/// By sequence. Unfinished files have more behind their suffix.
std::multimap<uint64_t, fs::path> list_files(const fs::path& folder) {
  std::multimap<uint64_t, fs::path> files;
  std::error_code error;
  for (fs::directory_iterator file(folder, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    const std::string name = file->path().filename();
    uint64_t sequence = 0;
    if (name.starts_with(kPrefix))
      std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), sequence);
    if (name.starts_with(name_for(sequence))) files.emplace(sequence, file->path());
  }
  if (error && error != std::errc::no_such_file_or_directory)
    throw_errno(concat("list the checkpoints in ", folder.string()), error.value());
  return files;
}

bool is_finished(const fs::path& path) { return path.extension() == kSuffix; }

void write_fully(const Fd& file, std::span<const std::byte> bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw_errno(concat("write the checkpoint ", path.string()));
    bytes = bytes.subspan(std::max<ssize_t>(written, 0));
  }
}

void read_fully(const Fd& file, std::span<std::byte> bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const ssize_t got = ::read(file.get(), bytes.data(), bytes.size());
    if (got == 0) throw Damage{"it is cut short"};
    if (got < 0 && errno != EINTR) throw_errno(concat("read the checkpoint ", path.string()));
    bytes = bytes.subspan(std::max<ssize_t>(got, 0));
  }
}

uint64_t read_file(const fs::path& path, Snapshot& snapshot) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) throw_errno(concat("read the checkpoint ", path.string()));
  const auto size = static_cast<uint64_t>(status.st_size);
  Head head{};
  read_fully(file, bytes_of(head), path);
  // A number far above ours is likelier damage than a release.
  if (head.magic != kMagic || head.format == 0 || head.format > 255)
    throw Damage{"it does not begin as one does"};
  if (head.format > kFormat) {
    throw Failure(Failure::Kind::kUnsupported, "the checkpoint ", path.string(), " has format ", head.format,
                  ", which is from a later release; update Roundel");
  }
  if (head.index_bytes > size || head.content_bytes > size) throw Damage{"it is cut short"};
  std::string index(head.index_bytes, '\0');
  read_fully(file, std::as_writable_bytes(std::span(index)), path);
  try {
    snapshot.lay_out(index, head.content_bytes);
  } catch (const Failure&) {
    throw Damage{"its list of contents is malformed"};
  }
  // On the host, since this job may have no GPU.
  snapshot.gpu_buffer().release();
  if (snapshot.gpu_bytes() != 0) snapshot.gpu_buffer().allocate(snapshot.gpu_bytes());
  Checksum sum;
  sum.add(bytes_of(head));
  sum.add(std::as_bytes(std::span(index)));
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    read_fully(file, snapshot.contents(entry), path);
    sum.add(snapshot.contents(entry));
  }
  uint64_t stored = 0;
  read_fully(file, bytes_of(stored), path);
  if (stored != sum.value()) throw Damage{"its checksum is wrong"};
  return head.sequence;
}

void prune(const fs::path& folder, uint64_t newest, std::optional<uint64_t> kept) {
  const auto files = list_files(folder);
  for (auto file = std::make_reverse_iterator(files.lower_bound(newest)); file != files.rend(); ++file) {
    if (is_finished(file->second) && !kept) kept = file->first;
    if (!is_finished(file->second) || file->first != kept) ::unlink(file->second.c_str());
  }
}

}  // namespace

void write_checkpoint(const fs::path& folder, uint64_t sequence, const Snapshot& snapshot,
                      std::optional<uint64_t> kept) {
  std::error_code ignored;  // Opening the file fails too, then.
  fs::create_directories(folder, ignored);
  const fs::path path = folder / name_for(sequence);
  // A rank 0 that has been cut off may still be writing too.
  const std::string unfinished = concat(path.string(), ".part", std::random_device()());
  const Fd file(::open(unfinished.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) throw_errno(concat("write the checkpoint ", path.string()));
  try {
    const std::string index = snapshot.index();
    Head head{kMagic, kFormat, sequence, index.size(), 0};
    for (const Snapshot::Entry& entry : snapshot.entries()) head.content_bytes += entry.type.bytes();
    Checksum sum;
    const auto append = [&](std::span<const std::byte> bytes) {
      sum.add(bytes);
      write_fully(file, bytes, path);
    };
    append(bytes_of(head));
    append(std::as_bytes(std::span(index)));
    snapshot.read_all(append);
    uint64_t value = sum.value();
    write_fully(file, bytes_of(value), path);
    if (::fsync(file.get()) != 0 || ::rename(unfinished.c_str(), path.c_str()) != 0)
      throw_errno(concat("write the checkpoint ", path.string()));
  } catch (const std::exception&) {
    ::unlink(unfinished.c_str());
    throw;
  }
  // The new name must be on the disk before an old file leaves it. Some file systems have nothing to sync.
  const Fd directory(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory && (::fsync(directory.get()) == 0 || errno == EINVAL)) prune(folder, sequence, kept);
}

std::optional<uint64_t> read_newest_checkpoint(const fs::path& folder, Snapshot& snapshot) {
  const auto files = list_files(folder);
  bool any_damaged = false;
  // NOLINTNEXTLINE(modernize-loop-convert): clang-tidy 14 cannot read this library's reverse view.
  for (auto file = files.rbegin(); file != files.rend(); ++file) {
    try {
      if (is_finished(file->second)) return read_file(file->second, snapshot);
    } catch (const Damage& damage) {
      std::fprintf(stderr, "roundel: passing over the checkpoint %s: %s\n", file->second.c_str(),
                   damage.what);
      any_damaged = true;
    }
  }
  if (!any_damaged) return std::nullopt;
  refuse("no checkpoint in ", folder.string(), " is whole; to start afresh, move them away");
}

}  // namespace roundel::runtime
