#include "agent/gpus/gpu_health.h"

#include <algorithm>
#include <utility>

#include "common/failure.h"

namespace roundel::agent {

GpuHealth::GpuHealth(EventLoop& loop, wire::Setup setup, OnFault on_fault)
    : loop_(loop), setup_(std::move(setup)), on_fault_(std::move(on_fault)) {
  setup_.clear_input();
  check();
}

void GpuHealth::check() {
  if ((is_due_again_ = is_busy_)) return;
  try {
    query_.emplace(loop_, setup_, [this](const wire::Inventory& inventory) {
      is_busy_ = false;
      if (is_due_again_) again_.start(Duration(0), [this] { check(); });
      compare(inventory);
    });
    is_busy_ = true;
  } catch (const Failure&) {
    // A slot whose GPU is sick then still gets its strikes.
  }
}

void GpuHealth::when_counted(std::function<void(uint32_t)> callback) {
  healthy_ ? callback(visible_) : awaiting_count_.push_back(std::move(callback));
}

void GpuHealth::compare(const wire::Inventory& inventory) {
  if (!healthy_) {
    healthy_.emplace();
    visible_ = inventory.visible_size();
    for (const auto& callback : std::exchange(awaiting_count_, {})) callback(visible_);
    for (int slot = 0; slot < inventory.visible_size() && !inventory.order_unknown(); ++slot)
      (*healthy_)[slot] = inventory.gpus(static_cast<int>(inventory.visible(slot)));
  }
  std::erase_if(*healthy_, [&](const auto& entry) {
    const auto& [slot, before] = entry;
    const auto now =
        std::ranges::find(inventory.gpus(), before.uuid(), [](const wire::Gpu& gpu) { return gpu.uuid(); });
    const bool is_missing = now == inventory.gpus().end();
    if (is_missing ? !inventory.has_lost_gpu() : now->uncorrectable_errors() <= before.uncorrectable_errors())
      return false;
    on_fault_(slot,
              concat(before.uuid(), is_missing ? " is lost" : " has had an uncorrectable memory error"));
    return true;
  });
}

}  // namespace roundel::agent
