#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "launcher/output/console.h"
#include "launcher/output/line_buffer.h"
#include "launcher/output/log_files.h"
#include "launcher/output/stream_filter.h"

namespace roundel::launcher {

struct OutputOptions {
  std::string directory;    ///< --output-filename: gets rank.<r>/stdout and rank.<r>/stderr. Empty for none.
  bool timestamps = false;  ///< The time goes before each of the workers' lines.
  bool tag_stdout = true;   ///< Off for a program of which only one rank prints there.
  bool shows_workers = true;  ///< Off if each host shows its own. The files are still written.
  StreamFilter filter;
  std::optional<std::string> tag_template;  ///< In place of "[rank]<stdout>:". May be empty.
  std::string role = "default";             ///< For that template.
};

/// Shows the workers' output, each line behind "[rank]<stdout>:" or "[rank]<stderr>:" on the launcher's
/// stream of that name, and copies it to the log files. Use it on the loop's thread.
///
/// A line waits for its end, unless it is a progress bar or may be a prompt: that is shown once its stream
/// pauses. If another's line comes between it and its end, it is shown again, whole.
class Transcript {
 public:
  /// Keeps the references.
  Transcript(EventLoop& loop, Console& console, const LogFiles& files, const OutputOptions& options);

  /// Says where a rank runs, for the filter and the template. Call it once the rank's log files are open.
  void place(uint32_t rank, uint32_t local_rank, const std::string& host);

  /// Empty `bytes` end that stream. `done` is called when the console has written the lines that they
  /// complete.
  void show(uint32_t rank, bool is_stderr, std::string bytes, Callback done);

  /// Shows every unfinished line: no more will come.
  void flush();

  /// Names the rank that may be waiting for input, if any is.
  void expect_prompts(std::optional<uint32_t> rank) { prompting_rank_ = rank; }

  /// The user has answered at the terminal, which has ended the prompt's line there.
  void note_echo();

 private:
  struct Stream {
    explicit Stream(EventLoop& loop) : pause(loop) {}
    int fd = -1;
    int file = -1;
    std::string tag;
    bool is_shown = true;
    LineBuffer buffer;
    bool after_return = false;  ///< Its last whole line ended with "\r".
    size_t shown = 0;           ///< How much of the unfinished line is on the screen.
    size_t answered = 0;        ///< How much of it the user has answered, so that it is not shown again.
    Timer pause;

    [[nodiscard]] char line_break() const { return after_return ? '\r' : '\n'; }
  };

  [[nodiscard]] Stream& stream_of(uint32_t rank, bool is_stderr);
  [[nodiscard]] Console::Text text_of(const Stream& stream, std::string bytes) const;
  void show_lines(Stream& stream, std::string lines, Callback done);
  void show_unfinished(Stream& stream);

  EventLoop& loop_;
  Console& console_;
  const LogFiles& files_;
  const OutputOptions& options_;
  std::optional<uint32_t> prompting_rank_;
  std::map<std::pair<uint32_t, bool>, Stream> streams_;  ///< By rank, and whether it is standard error.
  size_t unfinished_bytes_ = 0;                          ///< Of all streams.
};

}  // namespace roundel::launcher
