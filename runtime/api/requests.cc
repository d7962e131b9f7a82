// The C functions for operations under way.
#include <algorithm>

#include "runtime/api/handles.h"

namespace api = roundel::runtime::api;

std::unique_ptr<roundel_request> api::SpareRequests::take() {
  const std::lock_guard lock(mutex_);
  if (spares_.empty()) return std::make_unique<roundel_request>();
  auto request = std::move(spares_.back());
  spares_.pop_back();
  return request;
}

void api::SpareRequests::keep(std::unique_ptr<roundel_request> request) {
  constexpr size_t kMostSpares = 4096;
  if (request->operation.buffers.capacity() > 1) return;
  const std::lock_guard lock(mutex_);
  if (spares_.size() < kMostSpares) spares_.push_back(std::move(request));
}

roundel_status roundel_wait(roundel_request* request, int64_t timeout_ms) {
  bool finished = true;
  const roundel_status status = api::guarded([&] {
    api::required(request, "request").birthplace.require_here();
    // Longer times would overflow the clock.
    const std::chrono::milliseconds longest = std::chrono::years(100);
    if (timeout_ms < 0) {
      request->queue->wait(request->operation);
    } else {
      finished = request->queue->wait_for(request->operation,
                                          std::min(std::chrono::milliseconds(timeout_ms), longest));
    }
    if (finished && request->operation.gpu.holds_own_streams) request->operation.gpu.conclude();
  });
  if (status != ROUNDEL_OK) return status;
  if (!finished) return ROUNDEL_PENDING;
  return request->operation.failure ? api::report(*request->operation.failure) : ROUNDEL_OK;
}

roundel_status roundel_wait_on_stream(roundel_request* request, void* stream) {
  const roundel_status status = roundel_wait(request, -1);
  if (status != ROUNDEL_OK || !request->operation.gpu.done) return status;
  return api::guarded([&] {
    request->operation.gpu.done->hold_back(stream);
    request->operation.gpu.conclude();
  });
}

roundel_status roundel_on_completion(roundel_request* request, roundel_callback callback, void* user) {
  return api::guarded([&] {
    api::required(request, "request").birthplace.require_here();
    if (callback == nullptr) roundel::refuse("'callback' must not be NULL");
    const roundel::runtime::Operation::Callback call = [=](const roundel::runtime::Operation& operation) {
      const auto& failure = operation.failure;
      api::is_in_callback = true;
      callback(user, failure ? api::status_of(*failure) : ROUNDEL_OK, failure ? failure->what() : "");
      api::is_in_callback = false;
    };
    if (!request->queue->set_callback(request->operation, call)) call(request->operation);
  });
}

void roundel_request_free(roundel_request* request) {
  if (request == nullptr || !request->birthplace.is_here()) return;
  api::guarded([&] {
    request->birthplace.require_here();
    request->queue->wait(request->operation);
    std::unique_ptr<roundel_request> owned(request);
    // Unless some stream has been made to wait, the tensors' own must, before they reuse the memory.
    owned->operation.gpu.holds_own_streams = true;
    owned->operation.gpu.conclude();
    owned->operation.gpu.clear();
    owned->queue.reset();
    const auto home = std::move(owned->home);
    home->keep(std::move(owned));
  });
}
