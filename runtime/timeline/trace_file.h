#pragma once

#include <string>
#include <string_view>

#include "common/fd.h"

namespace roundel::runtime {

/// A growing JSON array in a file, which is a whole document after every flush. One thread at a time.
class TraceFile {
 public:
  /// Replaces the file, or goes on after its last whole object. Throws Failure if it cannot.
  TraceFile(const std::string& path, bool appends);

  /// The first bytes of a file that is appended to.
  [[nodiscard]] const std::string& beginning() const { return beginning_; }
  [[nodiscard]] size_t size() const { return end_; }

  /// `object` is JSON.
  void add(std::string_view object);
  /// Throws Failure if it cannot write, and leaves the file as it was.
  void flush();

 private:
  void find_end();
  [[nodiscard]] std::string read_at(size_t offset) const;
  [[nodiscard]] bool write_at_end(std::string_view text) const;

  std::string path_;
  Fd file_;
  std::string beginning_;
  size_t end_ = 0;  ///< Where the closing bracket's line begins.
  std::string unwritten_ = "[";
  bool empty_ = true;
};

/// Any bytes as a JSON string, in quotes.
[[nodiscard]] std::string json_string(std::string_view text);

}  // namespace roundel::runtime
