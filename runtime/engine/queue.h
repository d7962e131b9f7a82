#pragma once

#include <chrono>

#include "runtime/engine/operation.h"

namespace roundel::runtime {

/// Takes operations, and finishes them. Any thread may call anything.
class Queue {
 public:
  virtual ~Queue() = default;

  /// Both throw Failure, and leave the operation alone, if it cannot be submitted.
  virtual void start(Operation& operation) = 0;
  virtual void run(Operation& operation) = 0;

  virtual void wait(const Operation& operation) = 0;
  /// Returns whether the operation has finished.
  [[nodiscard]] virtual bool wait_for(const Operation& operation, std::chrono::milliseconds timeout) = 0;

  /// Sets the operation's callback, and returns true, unless it has finished.
  [[nodiscard]] virtual bool set_callback(Operation& operation, const Operation::Callback& callback) = 0;
};

}  // namespace roundel::runtime
