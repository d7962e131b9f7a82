#include "checkpoint/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <utility>

#include "checkpoint/checksum.h"

namespace roundel::checkpoint {
namespace {

constexpr std::array<char, 8> kMagic{'R', 'O', 'U', 'N', 'D', 'E', 'L', '\n'};
constexpr uint64_t kWholeFormat = 1;
constexpr uint64_t kPartFormat = 2;
constexpr size_t kPieceBytes = 1 << 20;

struct Head {
  std::array<char, 8> magic;
  uint64_t format;
  uint64_t sequence;
  uint64_t index_bytes;
  uint64_t content_bytes;
};

template <class T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

/// Of each entry of a part, from their contents cut anywhere.
class EntryChecksums {
 public:
  explicit EntryChecksums(std::span<const Entry> entries) : entries_(entries) { add({}); }

  void add(std::span<const std::byte> bytes) {
    while (values.size() < entries_.size()) {
      const size_t missing = entries_[values.size()].bytes() - added_;
      const size_t length = std::min(missing, bytes.size());
      sum_.add(bytes.first(length));
      added_ += length;
      if (length < missing) return;
      bytes = bytes.subspan(length);
      values.push_back(std::exchange(sum_, {}).value());
      added_ = 0;
    }
  }

  std::vector<uint64_t> values;

 private:
  std::span<const Entry> entries_;
  Checksum sum_;
  size_t added_ = 0;
};

}  // namespace

void write_file(const std::filesystem::path& path, const Commit& commit) {
  const std::string action = concat("write the checkpoint ", path.string());
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) throw_errno(action);
  try {
    const std::string index = encode_index(commit.entries);
    Head head{kMagic, commit.part ? kPartFormat : kWholeFormat, commit.sequence, index.size(), 0};
    for (const Entry& entry : commit.entries) head.content_bytes += entry.bytes();
    const auto write = [&](std::span<const std::byte> bytes) {
      while (!bytes.empty()) {
        const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) throw_errno(action);
        bytes = bytes.subspan(std::max<ssize_t>(written, 0));
      }
    };
    Checksum sum;
    const Sink append = [&](std::span<const std::byte> bytes) {
      sum.add(bytes);
      write(bytes);
    };
    append(bytes_of(head));
    if (commit.part) append(std::as_bytes(std::span(&*commit.part, 1)));
    append(std::as_bytes(std::span(index)));
    EntryChecksums own(commit.part ? std::span(commit.entries) : std::span<const Entry>());
    commit.pass_contents(!commit.part ? append : [&](std::span<const std::byte> bytes) {
      own.add(bytes);
      write(bytes);
    });
    own.values.push_back(sum.value());
    write(std::as_bytes(std::span(own.values)));
    if (::fsync(file.get()) != 0) throw_errno(action);
  } catch (const std::exception&) {
    ::unlink(path.c_str());
    throw;
  }
}

FileReader::FileReader(std::filesystem::path path) : path_(std::move(path)) {
  Fd file = open();
  struct stat status {};
  if (::fstat(file.get(), &status) != 0) throw_errno(concat("read the checkpoint ", path_.string()));
  const auto size = static_cast<uint64_t>(status.st_size);
  Head head{};
  read_at(file, 0, bytes_of(head));
  // A number far above ours is likelier damage than a release.
  if (head.magic != kMagic || head.format == 0 || head.format > 255)
    throw Damage("it does not begin as one does");
  if (head.format > kPartFormat) {
    throw Failure(Failure::Kind::kUnsupported, "the checkpoint ", path_.string(), " has format ", head.format,
                  ", which is from a later release; update Roundel");
  }
  if (head.index_bytes > size || head.content_bytes > size) throw Damage("it is cut short");
  sequence_ = head.sequence;
  if (head.format == kPartFormat) read_at(file, sizeof head, bytes_of(part_.emplace()));
  const size_t head_bytes = sizeof head + (part_ ? sizeof(PartId) : 0);
  head_and_index_.resize(head_bytes + head.index_bytes);
  read_at(file, 0, std::as_writable_bytes(std::span(head_and_index_)));
  entries_ = decode_index(std::string_view(head_and_index_).substr(head_bytes), head.content_bytes);
  offsets_.push_back(head_and_index_.size());
  for (const Entry& entry : entries_) offsets_.push_back(offsets_.back() + entry.bytes());
  if (offsets_.back() + sizeof(uint64_t) > size) throw Damage("it is cut short");
  if (!part_) {
    file_ = std::move(file);
    return;
  }
  Checksum sum;
  sum.add(std::as_bytes(std::span(head_and_index_)));
  head_and_index_ = {};
  check(file, entries_.size(), sum);
}

Fd FileReader::open() const {
  Fd file(file_ ? ::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0) : ::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw_errno(concat("read the checkpoint ", path_.string()));
  return file;
}

void FileReader::read_all(const Place& place) const {
  const Fd file = open();
  Checksum sum;
  sum.add(std::as_bytes(std::span(head_and_index_)));
  for (size_t number = 0; number < entries_.size(); ++number) {
    std::byte* const memory = place ? place(number).data() : nullptr;
    if (part_ && place && memory == nullptr) continue;
    read_entry(file, number, memory, sum);
    if (part_) check(file, number, std::exchange(sum, {}));
  }
  if (!part_) check(file, 0, sum);
}

void FileReader::read(size_t number, std::span<std::byte> to) const {
  const Fd file = open();
  Checksum sum;
  read_entry(file, number, to.data(), sum);
  if (part_) check(file, number, sum);
}

void FileReader::read_entry(const Fd& file, size_t number, std::byte* memory, Checksum& sum) const {
  const size_t bytes = entries_[number].bytes();
  std::vector<std::byte> scratch(memory != nullptr ? 0 : std::min(kPieceBytes, bytes));
  for (size_t at = 0; at < bytes; at += kPieceBytes) {
    const std::span piece(memory != nullptr ? memory + at : scratch.data(),
                          std::min(kPieceBytes, bytes - at));
    read_at(file, offsets_[number] + at, piece);
    sum.add(piece);
  }
}

void FileReader::check(const Fd& file, size_t position, const Checksum& sum) const {
  uint64_t stored = 0;
  read_at(file, offsets_.back() + position * sizeof stored, bytes_of(stored));
  if (stored != sum.value()) throw Damage("its checksum is wrong");
}

void FileReader::read_at(const Fd& file, uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t got = ::pread(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (got == 0) throw Damage("it is cut short");
    if (got < 0 && errno != EINTR) throw_errno(concat("read the checkpoint ", path_.string()));
    bytes = bytes.subspan(std::max<ssize_t>(got, 0));
    offset += std::max<ssize_t>(got, 0);
  }
}

}  // namespace roundel::checkpoint
