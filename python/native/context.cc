#include "context.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <future>
#include <string>
#include <thread>
#include <utility>

namespace roundel::python {
namespace {

using namespace std::chrono_literals;

[[noreturn]] void raise(roundel_status status, const std::string& message, bool lacks_gpu_memory = false) {
  if (PyErr_CheckSignals() == 0) {
    const nb::object error =
        nb::module_::import_("roundel.common.exceptions")
            .attr("error_for")(status, nb::bytes(message.data(), message.size()), lacks_gpu_memory);
    PyErr_SetObject(error.type().ptr(), error.ptr());
  }
  throw nb::python_error();
}

std::atomic<bool> leaves_at_exit = false;
thread_local bool is_leaving_thread = false;

struct Joined {
  roundel_status status = ROUNDEL_OK;
  std::string error;
  roundel_context* context = nullptr;
};

Joined join_job(const std::vector<std::vector<int32_t>>& process_sets) {
  std::vector<roundel_ranks> sets;
  sets.reserve(process_sets.size());
  for (const std::vector<int32_t>& ranks : process_sets) sets.push_back({ranks.data(), ranks.size()});
  roundel_init_options options = ROUNDEL_INIT_OPTIONS_INIT;
  options.process_sets = sets.data();
  options.process_set_count = sets.size();
  Joined joined;
  joined.status = roundel_init(&options, &joined.context);
  joined.error = roundel_last_error();
  return joined;
}

}  // namespace

void check(roundel_status status) {
  if (status != ROUNDEL_OK) raise(status, roundel_last_error(), roundel_ran_out_of_gpu_memory() != 0);
}

Tensors::Tensors(nb::handle views) {
  for (const nb::handle item : views) {
    const auto view = nb::cast<nb::tuple>(item);
    const size_t before = shapes_.size();
    for (const nb::handle length : nb::object(view[1])) shapes_.push_back(nb::cast<int64_t>(length));
    const auto gpu = nb::cast<int32_t>(view[3]);
    tensors_.push_back({sizeof(roundel_tensor), reinterpret_cast<void*>(nb::cast<uintptr_t>(view[0])),
                        nullptr, static_cast<int32_t>(shapes_.size() - before),
                        nb::cast<roundel_dtype>(view[2]), gpu < 0 ? ROUNDEL_CPU : ROUNDEL_CUDA, gpu,
                        reinterpret_cast<void*>(nb::cast<uintptr_t>(view[4]))});
  }
  const int64_t* next = shapes_.data();
  for (roundel_tensor& tensor : tensors_) tensor.shape = std::exchange(next, next + tensor.ndim);
}

nb::list shape_of(const roundel_tensor& tensor) {
  nb::list shape;
  for (int32_t axis = 0; axis < tensor.ndim; ++axis) shape.append(tensor.shape[axis]);
  return shape;
}

Context::Use::Use(Context& context) : context_(context), handle_(context.handle_) {
  if (handle_ == nullptr) raise(ROUNDEL_ABORTED, "this worker has shut down; call init() first");
  ++context_.uses_;
}

// There is nothing to abort yet, so it waits on a thread that an interrupt can leave behind.
Context::Context(const std::vector<std::vector<int32_t>>& process_sets) {
  std::packaged_task<Joined()> task([process_sets] { return join_job(process_sets); });
  std::future<Joined> result = task.get_future();
  std::thread(std::move(task)).detach();
  const auto has_ended = [&] {
    const nb::gil_scoped_release unlocked;
    return result.wait_for(50ms) == std::future_status::ready;
  };
  while (!has_ended()) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  const Joined joined = result.get();
  if (joined.status != ROUNDEL_OK) raise(joined.status, joined.error);
  handle_ = joined.context;
}

void Context::shutdown() {
  roundel_context* handle = std::exchange(handle_, nullptr);
  if (uses_ != 0) roundel_abort(handle, "it shut down while another of its threads was in an operation");
  while (uses_ != 0) {
    const nb::gil_scoped_release unlocked;
    std::this_thread::sleep_for(1ms);
  }
  const nb::gil_scoped_release unlocked;
  roundel_shutdown(handle);
  for (roundel_request* request : std::exchange(destructions_, {})) roundel_request_free(request);
}

void Context::destroy_group(int32_t group) {
  std::erase_if(destructions_, [](roundel_request* request) {
    if (roundel_wait(request, 0) == ROUNDEL_PENDING) return false;
    roundel_request_free(request);
    return true;
  });
  // After an abort or a shutdown there is nothing left to destroy.
  roundel_request* request = nullptr;
  const Use use(*this);
  {
    const nb::gil_scoped_release unlocked;
    if (roundel_group_destroy_async(use.get(), group, &request) != ROUNDEL_OK) return;
  }
  destructions_.push_back(request);
}

bool Context::is_leaving() { return leaves_at_exit; }

void stay_if_leaving() {
  while (leaves_at_exit && !is_leaving_thread) ::pause();
}

// Python's own exit handlers cannot see the status.
void Context::shut_down_at_exit() {
  struct Rest {
    roundel_context* context;
    bool is_in_use;  ///< By a daemon thread, which a shutdown must not overlap.
  };
  is_leaving_thread = leaves_at_exit = true;
  const auto finish = [](int status, void* user) {
    const std::unique_ptr<Rest> rest(static_cast<Rest*>(user));
    if (status == 0) (void)roundel_linger(rest->context);
    if (!rest->is_in_use) roundel_shutdown(rest->context);
  };
  ::on_exit(finish, new Rest{std::exchange(handle_, nullptr), uses_ != 0});
}

}  // namespace roundel::python
