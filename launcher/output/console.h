#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "control/event_loop.h"

namespace roundel::launcher {

/// Writes to standard output, standard error and log files, in order, on a thread of its own, so that a slow
/// reader never holds up the loop. Use it on the loop's thread, where the callbacks run too.
class Console {
 public:
  struct Text {
    std::shared_ptr<const std::string> bytes;
    size_t begin = 0;              ///< Where in `bytes` it starts.
    std::string tag;               ///< Goes before each line.
    const void* author = nullptr;  ///< Tells streams apart.
    bool continues = false;  ///< It goes on where its author's last text ended, so it starts with no tag.
    char line_break = 0;  ///< If it ends within a line: ends that line when another author needs the screen.
  };

  /// `on_error` gets the descriptor and errno value of a file's first failed write. The rest of what is meant
  /// for that file is dropped.
  Console(EventLoop& loop, std::function<void(int fd, int error)> on_error);

  /// Does not wait for a write that is stuck.
  ~Console();

  // `done` is called once these bytes and all earlier ones are out.
  void write(int fd, Text text, Callback done = nullptr);
  void write(int fd, std::string lines, Callback done = nullptr);

  /// Whose text came last on standard output or error. If those are one file or terminal, both count.
  [[nodiscard]] const void* last_author(int fd) const { return screens_[screen_of(fd)].author; }

  /// A line typed at the terminal has moved its cursor to the start of the next.
  void note_echo(int fd) { screens_[screen_of(fd)] = {}; }

  /// Whether all is written.
  [[nodiscard]] bool idle() const;

 private:
  struct Queue;
  struct Screen {
    const void* author = nullptr;
    char line_break = 0;
  };

  [[nodiscard]] size_t screen_of(int fd) const;
  void enqueue(int fd, Text text, Callback done);

  bool one_screen_;
  std::array<Screen, 2> screens_;
  std::shared_ptr<Queue> queue_;
  std::thread writer_;
};

/// `text` in bold red, if the descriptor is a terminal that can show that and NO_COLOR is not set.
[[nodiscard]] std::string alarming(int fd, std::string_view text);

}  // namespace roundel::launcher
