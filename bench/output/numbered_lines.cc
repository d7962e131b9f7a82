// The worker of bench/compare's output case, and the judge of what a launcher made of its lines.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr const char* kUsage =
    R"(usage: numbered_lines write RANKS BYTES        print this rank's share of BYTES
       numbered_lines check RANKS BYTES FILE   fail unless FILE has every rank's share, in order and tagged
)";

constexpr size_t kLineBytes = 100;
constexpr size_t kDigits = 12;
constexpr size_t kLinesPerWrite = 640;

/// One rank's output: lines of a number and then the rank's own letter.
class Lines {
 public:
  Lines(size_t rank, size_t count) : left_(count), line_(kDigits, '0') {
    line_.resize(kLineBytes - 1, static_cast<char>('a' + rank % 26));
    line_ += '\n';
  }

  /// Empty after the last. Valid until the next call.
  std::string_view next() {
    if (left_ == 0) return {};
    --left_;
    for (size_t digit = kDigits - 1; ++line_[digit] > '9'; --digit) line_[digit] = '0';
    return line_;
  }

 private:
  size_t left_;
  std::string line_;
};

size_t own_rank() {
  for (const char* const name : {"HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}) {
    if (const char* const rank = std::getenv(name)) return std::stoul(rank);
  }
  throw std::runtime_error("no launcher has given this process a rank");
}

void write_lines(size_t count) {
  Lines lines(own_rank(), count);
  std::string block;
  for (size_t written = 0; written < count; written += kLinesPerWrite) {
    block.clear();
    for (size_t i = 0; i < kLinesPerWrite; ++i) block += lines.next();
    if (!(std::cout << block << std::flush)) throw std::runtime_error("cannot write");
  }
}

/// A tag ends in "RANK]<stdout>:" and the text after it is that rank's. Open MPI also puts tags inside lines.
void check_lines(size_t ranks, size_t count, const std::string& path) {
  constexpr std::string_view kTagEnd = "]<stdout>:";
  std::vector<Lines> expected;
  expected.reserve(ranks);
  for (size_t rank = 0; rank < ranks; ++rank) expected.emplace_back(rank, count);
  std::vector<std::string_view> rest_of_line(ranks);

  std::ifstream file(path);
  std::string piece;
  if (!std::getline(file, piece, '[') || !piece.empty()) throw std::runtime_error("no tag begins " + path);
  while (std::getline(file, piece, '[')) {
    const size_t tag_end = piece.find(kTagEnd);
    if (tag_end == std::string::npos) throw std::runtime_error("a broken tag: [" + piece.substr(0, 40));
    const size_t rank = std::stoul(piece.substr(piece.rfind(',', tag_end) + 1, tag_end));
    const std::string_view text = std::string_view(piece).substr(tag_end + kTagEnd.size());
    std::string_view& wanted = rest_of_line.at(rank);
    if (wanted.empty()) wanted = expected[rank].next();
    if (!wanted.starts_with(text)) {
      throw std::runtime_error("wrong output from rank " + std::to_string(rank) + ": " +
                               std::string(text.substr(0, 2 * kLineBytes)));
    }
    wanted.remove_prefix(text.size());
  }
  for (size_t rank = 0; rank < ranks; ++rank) {
    if (!rest_of_line[rank].empty() || !expected[rank].next().empty()) {
      throw std::runtime_error("the end of rank " + std::to_string(rank) + "'s output is missing");
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    const bool writes = words.size() == 3 && words[0] == "write";
    if (!writes && !(words.size() == 4 && words[0] == "check")) {
      std::cerr << kUsage;
      return 2;
    }
    std::ios::sync_with_stdio(false);
    const size_t ranks = std::max(1UL, std::stoul(words[1]));
    const size_t count = (std::stoul(words[2]) + ranks * kLineBytes - 1) / (ranks * kLineBytes);
    if (writes) {
      write_lines(count);
    } else {
      check_lines(ranks, count, words[3]);
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "numbered_lines: " << error.what() << '\n';
    return 1;
  }
}
