// Elastic training for C++20. elastic.h documents what each call means.
#ifndef ROUNDEL_ELASTIC_HPP_
#define ROUNDEL_ELASTIC_HPP_

#include <roundel/elastic.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <roundel/roundel.hpp>

namespace roundel {

class State {
 public:
  using Provide = std::function<Tensor(const std::string& name, const roundel_tensor& wanted)>;

  /// The job must outlive it.
  explicit State(const Context& job) : context_(job.get()) {
    roundel_state* state = nullptr;
    check(roundel_state_create(context_, &state));
    state_.reset(state);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() = default;

  [[nodiscard]] roundel_state* get() const { return state_.get(); }
  [[nodiscard]] uint64_t sequence() const { return roundel_state_sequence(get()); }

  void forget(const std::string& name) { call(roundel_state_forget(get(), name.c_str())); }
  void track(const std::string& name, const Tensor& tensor) {
    const roundel_tensor given = tensor.as_output();
    call(roundel_state_track(get(), name.c_str(), &given));
  }

  void track(const std::string& name, std::function<std::string()> save,
             std::function<void(std::string_view)> load) {
    const roundel_object object = keep(std::move(save), std::move(load));
    call(roundel_state_track_object(get(), name.c_str(), &object));
  }

  /// Makes it a partitioned state. run() calls this before each sync, once the rank and the size are known,
  /// to track the shards and the per-rank entries.
  void on_join(std::function<void()> track) { on_join_ = std::move(track); }

  void track_shard(const std::string& name, const Tensor& tensor, const std::vector<int64_t>& whole,
                   const std::vector<int64_t>& offset) {
    const roundel_tensor given = tensor.as_output();
    if (whole.size() != static_cast<size_t>(given.ndim) || offset.size() != whole.size())
      throw Error(ROUNDEL_INVALID_ARGUMENT,
                  "a shard, its whole and its offset must have the same dimensions");
    call(roundel_state_track_shard(get(), name.c_str(), &given, whole.data(), offset.data()));
  }
  void track_per_rank(const std::string& name, const Tensor& tensor) {
    const roundel_tensor given = tensor.as_output();
    call(roundel_state_track_per_rank(get(), name.c_str(), &given));
  }
  void track_per_rank(const std::string& name, std::function<std::string()> save,
                      std::function<void(std::string_view)> load) {
    const roundel_object object = keep(std::move(save), std::move(load));
    call(roundel_state_track_per_rank_object(get(), name.c_str(), &object));
  }
  /// run() calls this on a rank that has got another's per-rank entries, before they are committed as its
  /// own.
  void on_new_rank(std::function<void()> seed) { on_new_rank_ = std::move(seed); }

  void on_missing(Provide provide) {
    provide_ = std::move(provide);
    call(roundel_state_on_missing(get(), provide_tensor, this));
  }

  /// run() calls these on every rank whenever the workers have changed, once the state is in place.
  void on_reset(std::function<void()> callback) { reset_callbacks_.push_back(std::move(callback)); }

  void set_completion(roundel_completion when) { call(roundel_state_set_completion(get(), when)); }

  void join() { call(roundel_state_join(get())); }
  void sync() { call(roundel_state_sync(get())); }
  /// These two throw an Error with ROUNDEL_HOSTS_CHANGED, which run() handles.
  void commit() { call(roundel_state_commit(get())); }
  void check_hosts() { call(roundel_state_check(get())); }
  /// A commit of a partitioned state that need not copy its replicated tensors. It throws as the two above.
  void update(const std::function<void()>& change) {
    call(roundel_state_begin_update(get()));
    try {
      change();
    } catch (...) {
      (void)roundel_state_end_update(get(), 0);
      throw;
    }
    call(roundel_state_end_update(get(), 1));
  }
  void restore() { call(roundel_state_restore(get())); }
  void recover() { call(roundel_state_recover(get())); }

  /// Syncs, and calls `train`, again from the newest commit whenever workers come or go. Returns false if the
  /// job has no more need of this worker, which should then exit with 0.
  [[nodiscard]] bool run(const std::function<void()>& train) {
    check(roundel_training_begin());
    try {
      const bool has_finished = retry(train);
      check(roundel_training_end(has_finished ? 1 : 0));
      return has_finished;
    } catch (const std::exception&) {
      (void)roundel_training_end(0);
      throw;
    }
  }

 private:
  bool retry(const std::function<void()>& train) {
    for (bool first = true;; first = false) {
      bool recovering = !first || on_join_;
      try {
        on_join_ ? join() : (first ? sync() : recover());
        recovering = false;
        if (on_join_) {
          on_join_();
          call(roundel_state_load_tensors(get()));
          if (on_new_rank_ && roundel_state_is_new_rank(get()) != 0) on_new_rank_();
          sync();
        }
        if (roundel_state_needs_reset(get()) != 0) {
          for (const auto& callback : reset_callbacks_) callback();
        }
        train();
        return true;
      } catch (const Error& error) {
        if (error.status() == ROUNDEL_DISMISSED) return false;
        const bool was_lost = error.status() == ROUNDEL_ABORTED && roundel_is_elastic(context_) != 0;
        if (recovering || (!was_lost && error.status() != ROUNDEL_HOSTS_CHANGED)) throw;
      }
    }
  }

  struct Object {
    State* state;
    std::function<std::string()> save;
    std::function<void(std::string_view)> load;
    std::string saved{};
  };
  struct Release {
    void operator()(roundel_state* state) const { roundel_state_free(state); }
  };

  roundel_object keep(std::function<std::string()> save, std::function<void(std::string_view)> load) {
    return {sizeof(roundel_object), save_object, load_object,
            &objects_.emplace_back(Object{this, std::move(save), std::move(load)})};
  }

  // A callback's exception goes round the C functions, and comes out of the call that led to it.
  template <class Body>
  int32_t shielded(Body body) {
    try {
      body();
      return 0;
    } catch (...) {
      thrown_ = std::current_exception();
      return 1;
    }
  }
  void call(roundel_status status) {
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
    check(status);
  }

  static int32_t save_object(void* user, const void** data, size_t* bytes) {
    Object& object = *static_cast<Object*>(user);
    return object.state->shielded([&] {
      object.saved = object.save();
      *data = object.saved.data();
      *bytes = object.saved.size();
    });
  }
  static int32_t load_object(void* user, const void* data, size_t bytes) {
    Object& object = *static_cast<Object*>(user);
    return object.state->shielded([&] { object.load({static_cast<const char*>(data), bytes}); });
  }
  static int32_t provide_tensor(void* user, const char* name, roundel_tensor* tensor) {
    State& self = *static_cast<State*>(user);
    return self.shielded(
        [&] { *tensor = self.provided_.emplace_back(self.provide_(name, *tensor)).as_output(); });
  }

  roundel_context* context_;
  std::deque<Object> objects_;
  std::function<void()> on_join_;
  std::function<void()> on_new_rank_;
  Provide provide_;
  std::deque<Tensor> provided_;
  std::vector<std::function<void()>> reset_callbacks_;
  std::exception_ptr thrown_;
  std::unique_ptr<roundel_state, Release> state_;
};

/// Deals the numbers 0 to samples - 1 among the ranks, once per epoch. Its position is part of the state, and
/// it must live as long as that is used.
class Sampler {
 public:
  Sampler(const Context& job, State& state, const std::string& name, uint64_t samples, uint64_t seed = 0)
      : job_(job) {
    sampler_.samples = samples;
    sampler_.seed = seed;
    state.track(name + ".epoch", Tensor::scalar(sampler_.epoch));
    state.track(name + ".dealt", Tensor::scalar(sampler_.dealt));
  }
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  ~Sampler() = default;

  [[nodiscard]] uint64_t epoch() const { return sampler_.epoch; }
  /// How many the next batch has, on all ranks together.
  [[nodiscard]] size_t next_size(size_t batch) const {
    return std::min<uint64_t>(batch, sampler_.samples - sampler_.dealt);
  }

  /// This rank's share of the next batch.
  [[nodiscard]] std::vector<uint64_t> deal(size_t batch) {
    size_t count = next_size(batch) / job_.size() + 1;
    std::vector<uint64_t> share(count);
    check(roundel_sampler_deal(job_.get(), &sampler_, batch, share.data(), &count));
    share.resize(count);
    return share;
  }

 private:
  const Context& job_;
  roundel_sampler sampler_ = ROUNDEL_SAMPLER_INIT;
};

}  // namespace roundel

#endif  // ROUNDEL_ELASTIC_HPP_
