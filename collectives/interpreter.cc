#include "collectives/interpreter.h"

#include <stdexcept>

#include "collectives/kernels/reduce.h"

namespace roundel::collectives {

Interpreter::Interpreter(const Layout& layout, std::string label, Provider& provider, shm::LocalGroup& local,
                         tcp::Mesh& mesh)
    : layout_(layout), label_(std::move(label)), provider_(provider), local_(local), mesh_(mesh) {}

void Interpreter::run(const schedules::Schedule& schedule, const std::byte* input, std::byte* output) {
  const schedules::Pipeline& pipeline = schedule.pipeline();
  const size_t window = std::min<size_t>(pipeline.window, pipeline.slabs);
  const size_t private_stride = round_up(pipeline.private_bytes, kCacheLine);
  const size_t shared_stride = round_up(pipeline.shared_bytes, kCacheLine);
  std::byte* own = private_.reserve(window * private_stride);
  if (slots_.size() < window) slots_.resize(window);
  if (shared_stride != 0) prepare_shared(window * shared_stride);
  std::byte* shared = segment_ ? segment_->data() + kSlots * sizeof(Barrier) : nullptr;

  for (schedules::RoundOrder order(pipeline); !order.is_done(); order.advance()) {
    slot_ = order.slab() % window;
    await(slot_);
    // No step writes the input.
    bases_ = {const_cast<std::byte*>(input), output, own + slot_ * private_stride,
              shared + slot_ * shared_stride};
    schedule.round(order.slab(), order.round(), *this);
    mesh_.flush();
    if (shared_stride != 0 && order.round() + 1 == pipeline.rounds) barrier();
  }
  mesh_.wait([] { return false; });
}

void Interpreter::prepare_shared(size_t bytes) {
  const size_t limit = schedules::Pipeline::shared_limit(layout_);
  if (bytes > limit || slots_.size() > kSlots)
    throw std::logic_error("a schedule needs too much shared memory");
  if (!segment_) {
    const size_t all = kSlots * sizeof(Barrier) + limit;
    segment_ = local_.size() == 1 ? std::make_shared<shm::Mapping>(all)
                                  : provider_.segment(label_ + " stages", all, local_.size());
  }
  // The schedule before may have divided the memory otherwise, and others may still be reading its results.
  for (size_t slot = 0; slot < slots_.size(); ++slot) await(slot);
}

// The transfers that this member has begun can all end without its help, since they come before this point in
// every member's order. So it may sleep on its sockets until they have, and only then on the barrier.
void Interpreter::await(size_t slot) {
  Slot& state = slots_[slot];
  local_.alarm().throw_if_raised();
  const auto has_passed = [&] {
    return state.passed == state.barriers || barrier_of(slot).completed.load() >= state.barriers;
  };
  mesh_.wait([&] { return state.transfers == 0 && has_passed(); });
  if (!has_passed()) local_.wait_for(shm::LocalGroup::kAnyone, has_passed, [] {});
  state.passed = state.barriers;
}

void Interpreter::send(int member, Address from, size_t bytes) {
  if (bytes != 0) mesh_.send(member, {at(from), bytes}, slots_[slot_].transfers);
}

void Interpreter::receive(int member, Address to, size_t bytes) {
  if (bytes != 0) mesh_.receive(member, {at(to), bytes}, slots_[slot_].transfers);
}

void Interpreter::copy(Address from, Address to, size_t bytes) {
  mesh_.flush();
  if (bytes != 0) copy_bytes(at(to), at(from), bytes);
}

void Interpreter::reduce(const Reduction& reduction, std::span<const Address> sources, size_t count,
                         Address to) {
  if (count == 0) return;
  sources_.clear();
  for (const Address source : sources) sources_.push_back(at(source));
  collectives::reduce(reduction, sources_, count, at(to));
}

void Interpreter::barrier() {
  if (local_.size() == 1) return;
  Barrier& shared = barrier_of(slot_);
  const uint64_t number = ++slots_[slot_].barriers;
  if (shared.arrivals.fetch_add(1) + 1 == number * local_.size()) local_.announce(shared.completed, number);
}

}  // namespace roundel::collectives
