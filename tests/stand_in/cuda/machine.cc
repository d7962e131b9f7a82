#include "tests/stand_in/cuda/machine.h"

#include <dlfcn.h>

#include <cstring>

#include "tests/stand_in/breach.h"

namespace roundel::stand_in {

bool is_framework(const void* caller) {
  Dl_info found{};
  return ::dladdr(caller, &found) != 0 && std::strstr(found.dli_fname, "/torch/") != nullptr;
}

Machine& Machine::get() {
  static auto* machine = new Machine;
  return *machine;
}

int& Machine::current_device() {
  thread_local int device = -1;
  return device;
}

int Machine::use_current_device() {
  const int device = current_device() = std::max(current_device(), 0);
  int opened = -1;
  context.compare_exchange_strong(opened, device);
  require(opened == -1 || opened == device, "a worker on GPU ", opened, " opens a context on GPU ", device);
  return device;
}

std::shared_ptr<Stream> Machine::stream(cudaStream_t handle) {
  const int device = use_current_device();
  if (handle == nullptr && !streams.contains(nullptr))
    streams[nullptr] = std::make_shared<Stream>(++streams_made, device, 0);
  const auto found = streams.find(handle);
  require(found != streams.end(), "a stream is used that does not exist");
  return found->second;
}

cudaStream_t Machine::add_stream(int priority) {
  const int id = ++streams_made;
  auto* const handle = reinterpret_cast<cudaStream_t>(uintptr_t{4096} * id);
  streams[handle] = std::make_shared<Stream>(id, use_current_device(), priority);
  return handle;
}

std::shared_ptr<Allocation> Machine::allocation_at(const void* address) const {
  const auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  const std::shared_ptr<Allocation>& allocation = std::prev(after)->second;
  return address < allocation->address() + allocation->bytes() ? allocation : nullptr;
}

bool Machine::is_pinned(const void* address) const {
  const auto after = pinned.upper_bound(address);
  if (after == pinned.begin()) return false;
  const auto& [first, bytes] = *std::prev(after);
  return address < static_cast<const std::byte*>(first) + bytes;
}

void Machine::synchronize() {
  ++counts.synchronisations;
  std::unique_lock lock(mutex);
  std::vector<std::pair<std::shared_ptr<Stream>, uint64_t>> ends;
  ends.reserve(streams.size());
  for (const auto& [handle, each] : streams) ends.emplace_back(each, each->pushed);
  lock.unlock();
  for (const auto& [each, tick] : ends) each->await(tick);
  lock.lock();
  for (const auto& [each, tick] : ends) seen.add(Moment{each->id, tick});
}

Launch::Launch(cudaStream_t handle, std::string name, bool keeps_promise)
    : stream_(machine_.stream(handle)), name_(std::move(name)) {
  require(keeps_promise || !stream_->promised, name_, " overtakes a call of NCCL that is still in progress");
  require(stream_->priority == 0 || stream_->pushed < 1000 || stream_->has_run(stream_->pushed - 1000), name_,
          " would block on a full queue, where no abort can reach it");
  stream_->promised = false;
  ++stream_->pushed;
  stream_->past.add(machine_.seen);
  stream_->past.add(moment());
}

std::byte* Launch::use(const void* address, size_t bytes, bool writes) {
  const std::shared_ptr<Allocation> allocation = machine_.allocation_at(address);
  require(allocation != nullptr, name_, " uses memory that is not on a GPU, or has been freed");
  used_.push_back(allocation);
  return allocation->use(address, bytes, writes, name_, moment(), stream_->past, machine_.seen);
}

void Launch::run(std::function<void()> task) {
  stream_->push([task = std::move(task), kept = std::move(used_)] { task(); });
}

}  // namespace roundel::stand_in
