#include "checkpoint/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "checkpoint/checksum.h"

namespace roundel::checkpoint {
namespace {

constexpr std::array<char, 8> kMagic{'R', 'O', 'U', 'N', 'D', 'E', 'L', '\n'};
constexpr uint64_t kFormat = 1;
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

}  // namespace

void write_file(const std::filesystem::path& path, const Commit& commit) {
  const std::string action = concat("write the checkpoint ", path.string());
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) throw_errno(action);
  try {
    const std::string index = encode_index(commit.entries);
    Head head{kMagic, kFormat, commit.sequence, index.size(), 0};
    for (const Entry& entry : commit.entries) head.content_bytes += entry.bytes();
    Checksum sum;
    const Sink append = [&](std::span<const std::byte> bytes) {
      sum.add(bytes);
      while (!bytes.empty()) {
        const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) throw_errno(action);
        bytes = bytes.subspan(std::max<ssize_t>(written, 0));
      }
    };
    append(bytes_of(head));
    append(std::as_bytes(std::span(index)));
    commit.pass_contents(append);
    uint64_t value = sum.value();
    append(bytes_of(value));
    if (::fsync(file.get()) != 0) throw_errno(action);
  } catch (const std::exception&) {
    ::unlink(path.c_str());
    throw;
  }
}

Reader::Reader(std::filesystem::path path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status {};
  if (!file_ || ::fstat(file_.get(), &status) != 0)
    throw_errno(concat("read the checkpoint ", path_.string()));
  const auto size = static_cast<uint64_t>(status.st_size);
  Head head{};
  read_at(0, bytes_of(head));
  // A number far above ours is likelier damage than a release.
  if (head.magic != kMagic || head.format == 0 || head.format > 255)
    throw Damage("it does not begin as one does");
  if (head.format > kFormat) {
    throw Failure(Failure::Kind::kUnsupported, "the checkpoint ", path_.string(), " has format ", head.format,
                  ", which is from a later release; update Roundel");
  }
  if (head.index_bytes > size || head.content_bytes > size) throw Damage("it is cut short");
  sequence_ = head.sequence;
  head_and_index_.resize(sizeof head + head.index_bytes);
  read_at(0, std::as_writable_bytes(std::span(head_and_index_)));
  entries_ = decode_index(std::string_view(head_and_index_).substr(sizeof head), head.content_bytes);
  offsets_.push_back(head_and_index_.size());
  for (const Entry& entry : entries_) offsets_.push_back(offsets_.back() + entry.bytes());
  if (offsets_.back() + sizeof(uint64_t) > size) throw Damage("it is cut short");
}

void Reader::read_all(const std::function<std::span<std::byte>(size_t)>& place) const {
  Checksum sum;
  sum.add(std::as_bytes(std::span(head_and_index_)));
  std::vector<std::byte> scratch(place ? 0 : kPieceBytes);
  for (size_t number = 0; number < entries_.size(); ++number) {
    std::byte* const memory = place ? place(number).data() : nullptr;
    for (size_t at = 0, bytes = entries_[number].bytes(); at < bytes; at += kPieceBytes) {
      const std::span piece(place ? memory + at : scratch.data(), std::min(kPieceBytes, bytes - at));
      read_at(offsets_[number] + at, piece);
      sum.add(piece);
    }
  }
  uint64_t stored = 0;
  read_at(offsets_.back(), bytes_of(stored));
  if (stored != sum.value()) throw Damage("its checksum is wrong");
}

std::string Reader::read(size_t number) const {
  std::string bytes(entries_[number].bytes(), '\0');
  read_at(offsets_[number], std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void Reader::read_at(uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t got = ::pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (got == 0) throw Damage("it is cut short");
    if (got < 0 && errno != EINTR) throw_errno(concat("read the checkpoint ", path_.string()));
    bytes = bytes.subspan(std::max<ssize_t>(got, 0));
    offset += std::max<ssize_t>(got, 0);
  }
}

}  // namespace roundel::checkpoint
