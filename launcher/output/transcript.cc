#include "launcher/output/transcript.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <ctime>

#include "common/concat.h"
#include "launcher/output/tag_template.h"

namespace roundel::launcher {
namespace {

constexpr Duration kPause{100};
// Output that ends at such a boundary was cut by a full buffer, and not by its author.
constexpr size_t kBufferBytes = 4096;
constexpr size_t kMaxPromptBytes = 4096;
// Beyond this much in all streams together, long lines are broken early.
constexpr size_t kMaxUnfinishedBytes = size_t{32} << 20;
constexpr size_t kLongLineBytes = 64 << 10;

/// As asctime() has it.
std::string timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 64> text{};
  return {text.data(),
          std::strftime(text.data(), text.size(), "%a %b %e %H:%M:%S %Y", ::localtime_r(&now, &local))};
}

std::string own_host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

}  // namespace

Transcript::Transcript(EventLoop& loop, Console& console, const LogFiles& files, const OutputOptions& options)
    : loop_(loop), console_(console), files_(files), options_(options) {}

void Transcript::place(uint32_t rank, uint32_t local_rank, const std::string& host) {
  for (const bool is_stderr : {false, true}) {
    Stream& stream = stream_of(rank, is_stderr);
    stream.is_shown = options_.shows_workers && options_.filter.shows(local_rank, is_stderr);
    if (!options_.tag_template) continue;
    stream.tag =
        fill_template(*options_.tag_template, {{"rank", concat(rank)},
                                               {"local_rank", concat(local_rank)},
                                               {"role_name", options_.role},
                                               {"hostname", host == "localhost" ? own_host_name() : host}});
  }
}

void Transcript::show(uint32_t rank, bool is_stderr, std::string bytes, Callback done) {
  Stream& stream = stream_of(rank, is_stderr);
  const std::string& unfinished = stream.buffer.unfinished();
  const bool deliberate = bytes.size() % kBufferBytes != 0;
  unfinished_bytes_ -= unfinished.size();
  std::string lines = bytes.empty() ? stream.buffer.flush() : stream.buffer.feed(std::move(bytes));
  if (unfinished.size() >= kLongLineBytes && unfinished_bytes_ + unfinished.size() > kMaxUnfinishedBytes) {
    lines += stream.buffer.flush();
  }
  unfinished_bytes_ += unfinished.size();
  show_lines(stream, std::move(lines), std::move(done));

  const bool urgent = stream.is_shown && (stream.after_return || rank == prompting_rank_);
  if (!urgent || !deliberate || unfinished.empty() || unfinished.size() > kMaxPromptBytes) {
    if (stream.pause.pending()) stream.pause.cancel();
  } else {
    stream.pause.start(kPause, [this, &stream] { show_unfinished(stream); });
  }
}

void Transcript::flush() {
  for (const auto& [key, stream] : streams_) {
    if (!stream.buffer.unfinished().empty()) show(key.first, key.second, "", nullptr);
  }
}

void Transcript::note_echo() {
  if (!prompting_rank_) return;
  for (const bool is_stderr : {false, true}) {
    Stream& stream = stream_of(*prompting_rank_, is_stderr);
    if (stream.shown == 0 || ::isatty(stream.fd) == 0) continue;
    stream.answered = stream.shown;
    console_.note_echo(stream.fd);
  }
}

Transcript::Stream& Transcript::stream_of(uint32_t rank, bool is_stderr) {
  const auto [entry, is_new] = streams_.try_emplace({rank, is_stderr}, loop_);
  Stream& stream = entry->second;
  if (is_new) {
    stream.fd = is_stderr ? STDERR_FILENO : STDOUT_FILENO;
    stream.file = files_.descriptor(rank, is_stderr);
    stream.is_shown = options_.shows_workers;
    if (options_.tag_template != "" && (is_stderr || options_.tag_stdout))
      stream.tag = concat('[', rank, is_stderr ? "]<stderr>:" : "]<stdout>:");
  }
  return stream;
}

Console::Text Transcript::text_of(const Stream& stream, std::string bytes) const {
  return {
      .bytes = std::make_shared<const std::string>(std::move(bytes)),
      .tag = options_.timestamps ? timestamp() + (options_.tag_template ? " " : "") + stream.tag : stream.tag,
      .author = &stream};
}

void Transcript::show_lines(Stream& stream, std::string lines, Callback done) {
  if (lines.empty()) return console_.write(stream.fd, "", std::move(done));
  Console::Text text = text_of(stream, std::move(lines));
  const std::string& bytes = *text.bytes;
  const bool split_line_end = stream.after_return && bytes.front() == '\n';
  if (stream.file >= 0) {
    Console::Text copy = text;
    copy.continues = split_line_end;
    console_.write(stream.file, std::move(copy));
  }
  if (!stream.is_shown) {
    stream.after_return = bytes.back() == '\r';
    return console_.write(stream.fd, "", std::move(done));
  }
  text.begin = stream.answered;
  if (stream.shown > 0 || split_line_end) {
    const std::string_view rest = std::string_view(bytes).substr(stream.shown);
    text.continues = console_.last_author(stream.fd) == &stream;
    if (text.continues) {
      text.begin = stream.shown;
    } else if (split_line_end || (rest.starts_with(stream.line_break()) && !rest.starts_with("\r\n"))) {
      text.begin = stream.shown + 1;  // The line is on the screen whole, and has been ended there.
    }
  }
  stream.shown = stream.answered = 0;
  stream.after_return = bytes.back() == '\r';
  console_.write(stream.fd, std::move(text), std::move(done));
}

void Transcript::show_unfinished(Stream& stream) {
  // Behind a slow reader, a pause shows only that the worker is being held back.
  if (!console_.idle()) return stream.pause.start(kPause, [this, &stream] { show_unfinished(stream); });
  Console::Text text = text_of(stream, stream.buffer.unfinished());
  text.continues = stream.shown > 0 && console_.last_author(stream.fd) == &stream;
  text.begin = text.continues ? stream.shown : stream.answered;
  text.line_break = stream.line_break();
  stream.shown = text.bytes->size();
  console_.write(stream.fd, std::move(text));
}

}  // namespace roundel::launcher
