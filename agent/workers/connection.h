#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/fd.h"
#include "common/frames.h"
#include "control/acceptor.h"
#include "control/event_loop.h"

namespace roundel::agent {

/// The agent's end of a worker's socket. It never blocks. Use it on the loop's thread.
/// Callbacks may replace themselves and drop the last reference.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(EventLoop& loop, Fd socket);

  /// `on_closed` comes once, last: when the worker has closed its end or sent something that is no frame.
  void receive(std::function<void(const std::string&)> on_message, Callback on_closed);

  /// Delivers what has arrived, without waiting for the loop to notice it.
  void catch_up();

  void send(std::string body, Fd descriptor = {});

  [[nodiscard]] pid_t process() const { return process_at(socket_.get()); }

  [[nodiscard]] size_t unread_bytes() const;

  /// Ends the connection. No callback follows.
  void close();

 private:
  void read();
  void flush();

  Fd socket_;
  Watch watch_;
  Timer retry_;
  FrameReader reader_;
  FrameWriter writer_;
  std::function<void(const std::string&)> on_message_;
  Callback on_closed_;
  bool open_ = true;
};

}  // namespace roundel::agent
