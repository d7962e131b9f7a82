// Roundel for C++20: ownership and exceptions over the C API. roundel.h documents what each call means.
#ifndef ROUNDEL_ROUNDEL_HPP_
#define ROUNDEL_ROUNDEL_HPP_

#include <roundel/roundel.h>

#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <roundel/tensor.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace roundel {

struct Options {
  std::string name{};
  int32_t process_set = 0;
  roundel_completion completion = ROUNDEL_COMPLETE_BY_DEFAULT;
  std::chrono::milliseconds timeout{};

  [[nodiscard]] roundel_options c() const {
    return {sizeof(roundel_options), name.c_str(), process_set, 0, completion, 0, timeout.count()};
  }
};

struct ReduceOptions {
  std::string name{};
  roundel_reduce_op op = ROUNDEL_AVERAGE;
  double prescale = 1.0;
  double postscale = 1.0;
  int32_t process_set = 0;
  bool alone = false;
  roundel_completion completion = ROUNDEL_COMPLETE_BY_DEFAULT;
  std::chrono::milliseconds timeout{};

  [[nodiscard]] roundel_reduce_options c() const {
    return {sizeof(roundel_reduce_options),
            name.c_str(),
            process_set,
            op,
            prescale,
            postscale,
            alone ? 1 : 0,
            0,
            completion,
            0,
            timeout.count()};
  }
};

struct GroupOptions {
  bool ordered = false;
  std::chrono::milliseconds timeout{};
  bool reproducible = false;
};

/// The rows of an alltoall. Leave `send` empty for equal parts, and `received` if you do not need it.
struct Splits {
  std::span<const int64_t> send{};
  std::span<int64_t> received{};

  [[nodiscard]] roundel_splits c() const {
    if (!send.empty() && !received.empty() && send.size() != received.size()) {
      throw Error(ROUNDEL_INVALID_ARGUMENT, "the splits to send and to receive differ in length");
    }
    return {sizeof(roundel_splits), send.empty() ? received.size() : send.size(),
            send.empty() ? nullptr : send.data(), received.empty() ? nullptr : received.data()};
  }
};

/// An operation under way. Its tensors must outlive it.
///
/// The destructor waits. If an exception unwinds through an unfinished request, peers may never submit their
/// half, so the job is aborted first.
class [[nodiscard]] Request {
 public:
  Request(std::weak_ptr<roundel_context> context, roundel_request* request)
      : request_(request, Release{std::move(context)}) {}

  void wait() { check(roundel_wait(request_.get(), -1)); }
  void wait_on_stream(void* stream) { check(roundel_wait_on_stream(request_.get(), stream)); }

  /// Whether the operation has finished. Throws if it failed.
  [[nodiscard]] bool wait_for(std::chrono::milliseconds timeout) {
    const roundel_status status = roundel_wait(request_.get(), timeout.count() < 0 ? 0 : timeout.count());
    if (status == ROUNDEL_PENDING) return false;
    check(status);
    return true;
  }

  /// Calls `callback(status, error)`, which must outlive the operation and must not throw.
  template <class Callback>
  void on_completion(Callback& callback) {
    const auto call = [](void* user, roundel_status status, const char* error) noexcept {
      (*static_cast<Callback*>(user))(status, error);
    };
    check(roundel_on_completion(request_.get(), call, const_cast<std::remove_const_t<Callback>*>(&callback)));
  }

  [[nodiscard]] roundel_request* get() const { return request_.get(); }

 private:
  struct Release {
    std::weak_ptr<roundel_context> context;
    int exceptions = std::uncaught_exceptions();

    void operator()(roundel_request* request) const {
      if (std::uncaught_exceptions() > exceptions && roundel_wait(request, 0) == ROUNDEL_PENDING) {
        roundel_abort(context.lock().get(), "an exception was thrown while an operation was under way");
      }
      roundel_request_free(request);
    }
  };

  std::unique_ptr<roundel_request, Release> request_;
};

/// Joins the job on construction and leaves it on destruction.
class Context {
 public:
  using Group = const std::vector<Tensor>&;

  explicit Context(const roundel_init_options& options = ROUNDEL_INIT_OPTIONS_INIT) {
    roundel_context* context = nullptr;
    check(roundel_init(&options, &context));
    context_.reset(context, roundel_shutdown);
  }
  Context(Context&&) noexcept = default;
  Context& operator=(Context&&) noexcept = default;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() = default;

  [[nodiscard]] roundel_context* get() const { return context_.get(); }

  [[nodiscard]] int rank() const { return roundel_rank(get()); }
  [[nodiscard]] int size() const { return roundel_size(get()); }
  [[nodiscard]] int local_rank() const { return roundel_local_rank(get()); }
  [[nodiscard]] int local_size() const { return roundel_local_size(get()); }
  [[nodiscard]] int cross_rank() const { return roundel_cross_rank(get()); }
  [[nodiscard]] int cross_size() const { return roundel_cross_size(get()); }

  [[nodiscard]] int add_process_set(const std::vector<int32_t>& ranks) const {
    int32_t process_set = 0;
    check(roundel_process_set_add(get(), ranks.data(), ranks.size(), &process_set));
    return process_set;
  }
  void remove_process_set(int process_set) const { check(roundel_process_set_remove(get(), process_set)); }
  [[nodiscard]] int process_set_rank(int process_set) const {
    return roundel_process_set_rank(get(), process_set);
  }
  [[nodiscard]] int process_set_size(int process_set) const {
    return roundel_process_set_size(get(), process_set);
  }

  /// The result goes wherever a process set does.
  [[nodiscard]] int create_group(const std::string& name, const std::vector<int32_t>& ranks,
                                 const GroupOptions& options = {}) const {
    const roundel_group_options given{sizeof(given),           options.ordered ? 1 : 0,      0,
                                      options.timeout.count(), options.reproducible ? 1 : 0, 0};
    int32_t group = 0;
    check(roundel_group_create(get(), name.c_str(), ranks.data(), ranks.size(), &given, &group));
    return group;
  }
  void destroy_group(int group) const { check(roundel_group_destroy(get(), group)); }
  void linger() const { check(roundel_linger(get())); }
  Request destroy_group_async(int group) const { return start(roundel_group_destroy_async, group); }

  template <class T>
  [[nodiscard]] SharedBuffer<T> allocate(size_t count) const {
    return {get(), count};
  }

  void start_timeline(const std::string& path, bool mark_cycles = false) const {
    check(roundel_timeline_start(get(), path.c_str(), mark_cycles ? 1 : 0));
  }
  void stop_timeline() const { check(roundel_timeline_stop(get())); }

  void synchronize() const { check(roundel_synchronize(get())); }
  void abort(const std::string& reason) const { roundel_abort(get(), reason.c_str()); }

  void allreduce(const Tensor& input, const Tensor& output, const ReduceOptions& options = {}) const {
    check(roundel_allreduce(get(), ref(input.as_input()), ref(output.as_output()), ref(options.c())));
  }
  Request allreduce_async(const Tensor& input, const Tensor& output,
                          const ReduceOptions& options = {}) const {
    return start(roundel_allreduce_async, ref(input.as_input()), ref(output.as_output()), ref(options.c()));
  }

  void grouped_allreduce(Group inputs, Group outputs, const ReduceOptions& options = {}) const {
    check(roundel_grouped_allreduce(get(), c_inputs(inputs).data(), c_outputs(outputs, inputs.size()).data(),
                                    inputs.size(), ref(options.c())));
  }
  Request grouped_allreduce_async(Group inputs, Group outputs, const ReduceOptions& options = {}) const {
    return start(roundel_grouped_allreduce_async, c_inputs(inputs).data(),
                 c_outputs(outputs, inputs.size()).data(), inputs.size(), ref(options.c()));
  }

  void reducescatter(const Tensor& input, const Tensor& output, const ReduceOptions& options = {}) const {
    check(roundel_reducescatter(get(), ref(input.as_input()), ref(output.as_output()), ref(options.c())));
  }
  Request reducescatter_async(const Tensor& input, const Tensor& output,
                              const ReduceOptions& options = {}) const {
    return start(roundel_reducescatter_async, ref(input.as_input()), ref(output.as_output()),
                 ref(options.c()));
  }
  void grouped_reducescatter(Group inputs, Group outputs, const ReduceOptions& options = {}) const {
    check(roundel_grouped_reducescatter(get(), c_inputs(inputs).data(),
                                        c_outputs(outputs, inputs.size()).data(), inputs.size(),
                                        ref(options.c())));
  }
  Request grouped_reducescatter_async(Group inputs, Group outputs, const ReduceOptions& options = {}) const {
    return start(roundel_grouped_reducescatter_async, c_inputs(inputs).data(),
                 c_outputs(outputs, inputs.size()).data(), inputs.size(), ref(options.c()));
  }

  /// Only the root's `output` is used, here and in gather; in scatter, only its `input`.
  void reduce(const Tensor& input, const Tensor& output, int root_rank,
              const ReduceOptions& options = {}) const {
    check(roundel_reduce(get(), ref(input.as_input()), ref(output.as_output()), root_rank, ref(options.c())));
  }
  Request reduce_async(const Tensor& input, const Tensor& output, int root_rank,
                       const ReduceOptions& options = {}) const {
    return start(roundel_reduce_async, ref(input.as_input()), ref(output.as_output()), root_rank,
                 ref(options.c()));
  }
  void gather(const Tensor& input, const Tensor& output, int root_rank, const Options& options = {}) const {
    check(roundel_gather(get(), ref(input.as_input()), ref(output.as_output()), root_rank, ref(options.c())));
  }
  Request gather_async(const Tensor& input, const Tensor& output, int root_rank,
                       const Options& options = {}) const {
    return start(roundel_gather_async, ref(input.as_input()), ref(output.as_output()), root_rank,
                 ref(options.c()));
  }
  void scatter(const Tensor& input, const Tensor& output, int root_rank, const Options& options = {}) const {
    check(
        roundel_scatter(get(), ref(input.as_input()), ref(output.as_output()), root_rank, ref(options.c())));
  }
  Request scatter_async(const Tensor& input, const Tensor& output, int root_rank,
                        const Options& options = {}) const {
    return start(roundel_scatter_async, ref(input.as_input()), ref(output.as_output()), root_rank,
                 ref(options.c()));
  }
  void allgather_into(const Tensor& input, const Tensor& output, const Options& options = {}) const {
    check(roundel_allgather_into(get(), ref(input.as_input()), ref(output.as_output()), ref(options.c())));
  }
  Request allgather_into_async(const Tensor& input, const Tensor& output, const Options& options = {}) const {
    return start(roundel_allgather_into_async, ref(input.as_input()), ref(output.as_output()),
                 ref(options.c()));
  }

  void allgather(const Tensor& input, const Output& output, const Options& options = {}) const {
    check(roundel_allgather(get(), ref(input.as_input()), ref(output.c(1)), ref(options.c())));
  }
  Request allgather_async(const Tensor& input, const Output& output, const Options& options = {}) const {
    return start(roundel_allgather_async, ref(input.as_input()), ref(output.c(1)), ref(options.c()));
  }
  void grouped_allgather(Group inputs, const Output& outputs, const Options& options = {}) const {
    check(roundel_grouped_allgather(get(), c_inputs(inputs).data(), inputs.size(),
                                    ref(outputs.c(inputs.size())), ref(options.c())));
  }
  Request grouped_allgather_async(Group inputs, const Output& outputs, const Options& options = {}) const {
    return start(roundel_grouped_allgather_async, c_inputs(inputs).data(), inputs.size(),
                 ref(outputs.c(inputs.size())), ref(options.c()));
  }

  void alltoall(const Tensor& input, const Output& output, const Splits& splits = {},
                const Options& options = {}) const {
    check(
        roundel_alltoall(get(), ref(input.as_input()), ref(splits.c()), ref(output.c(1)), ref(options.c())));
  }
  Request alltoall_async(const Tensor& input, const Output& output, const Splits& splits = {},
                         const Options& options = {}) const {
    return start(roundel_alltoall_async, ref(input.as_input()), ref(splits.c()), ref(output.c(1)),
                 ref(options.c()));
  }

  /// Empty splits mean equal parts.
  void alltoall_into(const Tensor& input, std::span<const int64_t> send_splits, const Tensor& output,
                     std::span<const int64_t> receive_splits, const Options& options = {}) const {
    check(roundel_alltoall_into(get(), ref(input.as_input()), c_splits(send_splits, options),
                                ref(output.as_output()), c_splits(receive_splits, options),
                                ref(options.c())));
  }
  Request alltoall_into_async(const Tensor& input, std::span<const int64_t> send_splits, const Tensor& output,
                              std::span<const int64_t> receive_splits, const Options& options = {}) const {
    return start(roundel_alltoall_into_async, ref(input.as_input()), c_splits(send_splits, options),
                 ref(output.as_output()), c_splits(receive_splits, options), ref(options.c()));
  }

  void send(const Tensor& input, int peer, int tag = 0, const Options& options = {}) const {
    check(roundel_send(get(), ref(input.as_input()), peer, tag, ref(options.c())));
  }
  Request send_async(const Tensor& input, int peer, int tag = 0, const Options& options = {}) const {
    return start(roundel_send_async, ref(input.as_input()), peer, tag, ref(options.c()));
  }
  /// Returns the sender's rank.
  int recv(const Tensor& output, int peer = ROUNDEL_ANY_SOURCE, int tag = 0,
           const Options& options = {}) const {
    int32_t source = -1;
    check(roundel_recv(get(), ref(output.as_output()), peer, tag, &source, ref(options.c())));
    return source;
  }
  Request recv_async(const Tensor& output, int peer = ROUNDEL_ANY_SOURCE, int tag = 0,
                     const Options& options = {}, int32_t* source = nullptr) const {
    return start(roundel_recv_async, ref(output.as_output()), peer, tag, source, ref(options.c()));
  }

  /// In place: the root's values replace everyone else's.
  void broadcast(const Tensor& tensor, int root_rank, const Options& options = {}) const {
    const roundel_tensor both = tensor.as_output();
    check(roundel_broadcast(get(), &both, &both, root_rank, ref(options.c())));
  }
  Request broadcast_async(const Tensor& tensor, int root_rank, const Options& options = {}) const {
    const roundel_tensor both = tensor.as_output();
    return start(roundel_broadcast_async, &both, &both, root_rank, ref(options.c()));
  }

  void barrier(const Options& options = {}) const { check(roundel_barrier(get(), ref(options.c()))); }
  Request barrier_async(const Options& options = {}) const {
    return start(roundel_barrier_async, ref(options.c()));
  }

  /// Returns the rank that joined last.
  int join(const Options& options = {}) const {
    int32_t last_rank = -1;
    check(roundel_join(get(), ref(options.c()), &last_rank));
    return last_rank;
  }
  Request join_async(int32_t* last_rank = nullptr, const Options& options = {}) const {
    return start(roundel_join_async, ref(options.c()), last_rank);
  }

  void publish_id(const std::string& key, std::string_view value) const {
    check(roundel_id_publish(get(), key.c_str(), value.data(), value.size()));
  }
  [[nodiscard]] std::string fetch_id(const std::string& key) const {
    std::string value(ROUNDEL_MAX_ID_BYTES, '\0');
    size_t bytes = value.size();
    check(roundel_id_fetch(get(), key.c_str(), value.data(), &bytes));
    value.resize(bytes);
    return value;
  }

 private:
  // The address of a temporary, which lives until the end of the call that it is an argument of.
  template <class T>
  static const T* ref(const T& value) {
    return &value;
  }

  [[nodiscard]] const int64_t* c_splits(std::span<const int64_t> splits, const Options& options) const {
    if (splits.empty()) return nullptr;
    if (std::ssize(splits) != process_set_size(options.process_set))
      throw Error(ROUNDEL_INVALID_ARGUMENT, "pass one split for each rank of the process set");
    return splits.data();
  }

  static std::vector<roundel_tensor> c_inputs(Group inputs) {
    std::vector<roundel_tensor> tensors(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) tensors[i] = inputs[i].as_input();
    return tensors;
  }

  static std::vector<roundel_tensor> c_outputs(Group outputs, size_t inputs) {
    if (outputs.size() != inputs) throw Error(ROUNDEL_INVALID_ARGUMENT, "pass one output for each input");
    std::vector<roundel_tensor> tensors(inputs);
    for (size_t i = 0; i < inputs; ++i) tensors[i] = outputs[i].as_output();
    return tensors;
  }

  template <class Function, class... Arguments>
  Request start(Function function, Arguments... arguments) const {
    roundel_request* request = nullptr;
    check(function(get(), arguments..., &request));
    return {context_, request};
  }

  std::shared_ptr<roundel_context> context_;
};

}  // namespace roundel

#endif  // ROUNDEL_ROUNDEL_HPP_
