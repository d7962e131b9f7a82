#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "tests/stand_in/cuda/ordering.h"

namespace roundel::stand_in {

/// Runs tasks in order on a thread of its own, and often late. Any thread may call the functions.
class Stream {
 public:
  Stream(int id, int device, int priority);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  void push(std::function<void()> task);
  [[nodiscard]] bool has_run(uint64_t tick);
  void await(uint64_t tick);

  const int id;
  const int device;
  const int priority;

  // Guarded by the machine's lock.
  uint64_t pushed = 0;
  Past past;              ///< Of the next task.
  bool promised = false;  ///< To a launch of NCCL that is still in progress.
  bool capturing = false;

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  uint64_t run_ = 0;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace roundel::stand_in
