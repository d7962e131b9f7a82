#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "common/parent_only_fd.h"
#include "runtime/api/errors.h"
#include "runtime/worker.h"

namespace roundel::runtime::api {

inline thread_local bool is_in_callback = false;
/// The state is half changed, and only its worker's death may keep it so.
inline thread_local bool is_in_update = false;

/// Remembers which process made a handle. A forked child has a copy of it, but not its threads and
/// connections.
class Birthplace {
 public:
  [[nodiscard]] bool is_here() const { return depth_ == fork_depth(); }
  void require_here() const {
    if (is_in_callback) refuse("a completion callback must not call the library");
    if (!is_here()) refuse("this process was forked from a worker; only the worker itself can use the job");
  }

 private:
  uint64_t depth_ = fork_depth();
};

/// Keeps one Operation between blocking calls, so that they allocate nothing.
class SpareOperation {
 public:
  struct GiveBack {
    SpareOperation* to;
    void operator()(Operation* operation) const {
      if (operation != &to->spare_) return delete operation;
      to->is_lent_.store(false, std::memory_order_release);
    }
  };

  [[nodiscard]] std::unique_ptr<Operation, GiveBack> borrow() {
    return {is_lent_.exchange(true, std::memory_order_acquire) ? new Operation : &spare_, {this}};
  }

 private:
  std::atomic<bool> is_lent_ = false;
  Operation spare_;
};

/// Keeps freed requests, so that a training step's asynchronous calls allocate nothing. Any thread.
class SpareRequests {
 public:
  [[nodiscard]] std::unique_ptr<roundel_request> take();
  void keep(std::unique_ptr<roundel_request> request);

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<roundel_request>> spares_;
};

}  // namespace roundel::runtime::api

struct roundel_request {
  roundel::runtime::api::Birthplace birthplace;
  std::shared_ptr<roundel::runtime::api::SpareRequests> home;  ///< It may outlive its context.
  std::shared_ptr<roundel::runtime::Queue> queue;
  roundel::runtime::Operation operation;
};

struct roundel_context {
  explicit roundel_context(const roundel::runtime::Context::Settings& settings) : worker(settings) {}

  roundel::runtime::api::Birthplace birthplace;
  roundel::runtime::Worker worker;
  roundel::runtime::api::SpareOperation spare;
  std::shared_ptr<roundel::runtime::api::SpareRequests> requests =
      std::make_shared<roundel::runtime::api::SpareRequests>();
};

namespace roundel::runtime::api {

inline Worker& worker_of(roundel_context* handle) {
  required(handle, "context").birthplace.require_here();
  return handle->worker;
}

/// This admits a newcomer, or gives it a world of one.
inline Context& usable(roundel_context* handle) { return worker_of(handle).context(); }

}  // namespace roundel::runtime::api
