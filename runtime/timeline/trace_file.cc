#include "runtime/timeline/trace_file.h"

#include <fcntl.h>

#include <algorithm>

#include "common/failure.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

constexpr std::string_view kClosing = "\n]\n";
// Several of the longest objects.
constexpr size_t kWindowBytes = 64 << 10;

}  // namespace

// Without O_NONBLOCK, a named pipe would block here; it is refused at the first write.
TraceFile::TraceFile(const std::string& path, bool appends)
    : path_(path),
      file_(::open(path.c_str(), (appends ? O_RDWR : O_WRONLY | O_TRUNC) | O_CREAT | O_CLOEXEC | O_NONBLOCK,
                   0666)) {
  if (file_ && appends) find_end();
  if (file_) return;
  const std::string cause = errno_text(errno);
  refuse("cannot write the timeline to ", in_quotes(path), ": ", cause,
         "; name a file in a folder that exists");
}

std::string TraceFile::read_at(size_t offset) const {
  std::string bytes(kWindowBytes, '\0');
  bytes.resize(
      std::max<ssize_t>(::pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)), 0));
  return bytes;
}

// Its writer may have been killed in the middle of a line.
void TraceFile::find_end() {
  const size_t size = std::max<off_t>(::lseek(file_.get(), 0, SEEK_END), 0);
  const size_t offset = size - std::min(size, kWindowBytes);
  const std::string tail = read_at(offset);
  const size_t last = tail.ends_with(kClosing) ? tail.size() - kClosing.size() : tail.rfind(",\n");
  if (last != std::string::npos) {
    end_ = offset + last;
    beginning_ = read_at(0);
    unwritten_.clear();
    empty_ = false;
  }
  [[maybe_unused]] const int ignored = ::ftruncate(file_.get(), static_cast<off_t>(end_));
}

void TraceFile::add(std::string_view object) {
  unwritten_ += empty_ ? "\n" : ",\n";
  unwritten_ += object;
  empty_ = false;
}

bool TraceFile::write_at_end(std::string_view text) const {
  for (size_t done = 0; done < text.size();) {
    const ssize_t written =
        ::pwrite(file_.get(), text.data() + done, text.size() - done, static_cast<off_t>(end_ + done));
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) done += written;
  }
  return true;
}

void TraceFile::flush() {
  unwritten_ += kClosing;
  if (write_at_end(unwritten_)) {
    end_ += unwritten_.size() - kClosing.size();
    unwritten_.clear();
    return;
  }
  const int error = errno;
  // The old closing bracket's bytes are still allocated, so even a full disk takes them again.
  if (end_ != 0 && write_at_end(kClosing)) {
    [[maybe_unused]] const int ignored = ::ftruncate(file_.get(), static_cast<off_t>(end_ + kClosing.size()));
  }
  throw_errno(concat("write the timeline to ", in_quotes(path_)), error);
}

std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char c : printable(text, SIZE_MAX)) {
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  return json + '"';
}

}  // namespace roundel::runtime
