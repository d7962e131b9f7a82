#include "runtime/elastic/registry.h"

#include <array>
#include <set>

#include "checkpoint/checksum.h"
#include "collectives/scratch.h"
#include "common/failure.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {
namespace {

namespace nccl = collectives::nccl;

using CopiesByStream = std::map<nccl::Stream, std::vector<nccl::Copy>>;

std::string describe(const TensorType& type) { return concat(name_of(type.element), ' ', type.shape_text()); }

}  // namespace

Registry::Footprint Registry::footprint() const {
  Footprint footprint;
  for (const auto& [name, item] : items_) {
    const auto* tensor = std::get_if<Tensor>(&item);
    if (tensor == nullptr) continue;
    footprint.host_bytes += tensor->type.on_gpu ? 0 : tensor->type.bytes();
    footprint.gpu_bytes += Snapshot::gpu_bytes_of(tensor->type);
    if (tensor->type.on_gpu && footprint.gpu < 0) footprint.gpu = tensor->gpu;
  }
  return footprint;
}

uint64_t Registry::layout_hash() const {
  checkpoint::Checksum sum;
  for (const auto& [name, item] : items_) {
    const auto* tensor = std::get_if<Tensor>(&item);
    if (tensor == nullptr) continue;
    const std::array<size_t, 3> head{name.size(), tensor->type.shape.size(),
                                     static_cast<size_t>(tensor->type.element)};
    sum.add(std::as_bytes(std::span(head)));
    sum.add(std::as_bytes(std::span(name)));
    for (const auto* numbers : {&tensor->type.shape, &tensor->placement.whole, &tensor->placement.offset})
      sum.add(std::as_bytes(std::span(*numbers)));
  }
  return sum.value();
}

std::vector<checkpoint::Entry> Registry::index_of_tensors(checkpoint::Scope scope) const {
  std::vector<checkpoint::Entry> index;
  for (const auto& [name, item] : items_) {
    if (const auto* tensor = std::get_if<Tensor>(&item))
      index.push_back(Snapshot::Entry{name, false, tensor->type, tensor->placement}.listed(scope));
  }
  return index;
}

void Registry::prepare(bool awaits_gpu) {
  saved_objects_.clear();
  std::set<nccl::Stream> streams;
  for (const auto& [name, item] : items_) {
    if (const auto* object = std::get_if<Object>(&item)) saved_objects_.push_back(object->save());
    const auto* tensor = std::get_if<Tensor>(&item);
    if (tensor != nullptr && tensor->type.on_gpu && awaits_gpu) streams.insert({tensor->gpu, tensor->stream});
  }
  for (const nccl::Stream& stream : streams) nccl::synchronize(stream);
}

// It writes over the snapshot's old entries. New names and shapes would be allocated in the gaps between the
// step's gradients and outlive them, and the heap could then not use the gradients' memory for the next ones.
void Registry::lay_out(Snapshot& snapshot, bool in_place) const {
  std::vector<Snapshot::Entry> entries = snapshot.take_entries();
  entries.resize(items_.size());
  auto object = saved_objects_.begin();
  for (auto entry = entries.begin(); const auto& [name, item] : items_) {
    const auto* tensor = std::get_if<Tensor>(&item);
    const Snapshot::Entry made =
        tensor == nullptr ? Snapshot::Entry{name, true, {DataType::kUint8, {std::ssize(*object++)}}}
                          : Snapshot::Entry{name,
                                            false,
                                            tensor->type,
                                            tensor->placement,
                                            in_place ? tensor->data : nullptr,
                                            in_place && tensor->type.on_gpu ? tensor->gpu : -1};
    *entry++ = made;  // A move would replace the memory.
  }
  snapshot.lay_out(std::move(entries));
}

void Registry::save(Snapshot& snapshot) {
  lay_out(snapshot, false);
  fill(snapshot);
}

void Registry::save_in_place(Snapshot& snapshot) {
  lay_out(snapshot, true);
  fill(snapshot);
}

void Registry::save_on_host(Snapshot& snapshot) {
  prepare(false);
  lay_out(snapshot, false);
  snapshot.provide_on_host(footprint().gpu);
  fill(snapshot);
  snapshot.gpu_buffer().await();
}

// With nothing to copy from a live tensor, the buffer still notes the point at which its stream has written
// it.
void Registry::fill(Snapshot& snapshot) {
  auto object = saved_objects_.begin();
  auto entry = snapshot.entries().begin();
  CopiesByStream from_gpu;
  for (const auto& [name, item] : items_) {
    const std::span<std::byte> to = snapshot.contents(*entry++);
    const auto* tensor = std::get_if<Tensor>(&item);
    if (tensor == nullptr || !tensor->type.on_gpu) {
      collectives::copy_bytes(to.data(), tensor == nullptr ? object++->data() : tensor->data, to.size());
    } else if (!to.empty()) {
      std::vector<nccl::Copy>& copies = from_gpu[{tensor->gpu, tensor->stream}];
      if (to.data() != tensor->data) copies.push_back({to.data(), tensor->data, to.size()});
    }
  }
  for (const auto& [stream, copies] : from_gpu) snapshot.gpu_buffer().enqueue(stream, copies);
}

const Registry::Item& Registry::item_for(const Snapshot::Entry& entry) {
  if (!items_.contains(entry.name) && !entry.is_object && provide_)
    track(entry.name, provide_(entry.name, entry.type));
  const auto found = items_.find(entry.name);
  const auto* tensor = found == items_.end() ? nullptr : std::get_if<Tensor>(&found->second);
  const std::string saved = entry.is_object ? "an object" : describe(entry.type);
  const std::string live =
      found == items_.end() ? "no such thing" : (tensor == nullptr ? "an object" : describe(tensor->type));
  if (saved == live) return found->second;
  throw Failure(Failure::Kind::kMismatch, "the saved state has ", in_quotes(entry.name), " as ", saved,
                ", but this worker has ", live,
                "; track the same state on every worker, and in every job that resumes");
}

void Registry::load(const Snapshot& snapshot, Select select) {
  const auto is_passed_over = [&](const Snapshot::Entry& entry) {
    return select == (entry.is_object ? Select::kTensors : Select::kObjects) || entry.live != nullptr;
  };
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    if (!is_passed_over(entry)) (void)item_for(entry);
  }
  // A tensor may have been saved on another kind of device than it is on now.
  std::map<const Buffer*, CopiesByStream> to_gpu;
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    if (is_passed_over(entry)) continue;
    const Item& item = items_.at(entry.name);
    const auto* tensor = std::get_if<Tensor>(&item);
    if (tensor == nullptr) std::get<Object>(item).load(snapshot.contents(entry));
    if (tensor == nullptr || entry.type.bytes() == 0) continue;
    const nccl::Copy copy{tensor->data, snapshot.contents(entry).data(), entry.type.bytes()};
    if (tensor->type.on_gpu) {
      to_gpu[&snapshot.buffer_of(entry)][{tensor->gpu, tensor->stream}].push_back(copy);
    } else {
      snapshot.buffer_of(entry).copy(copy, -1);
    }
  }
  for (const auto& [buffer, by_stream] : to_gpu) {
    for (const auto& [stream, copies] : by_stream) buffer->enqueue(stream, copies);
    buffer->await();
  }
}

void Registry::load(const Snapshot::Entry& entry, std::span<const std::byte> contents) {
  const Item& item = items_.at(entry.name);
  const auto* tensor = std::get_if<Tensor>(&item);
  if (tensor == nullptr) return std::get<Object>(item).load(contents);
  if (!tensor->type.on_gpu) return collectives::copy_bytes(tensor->data, contents.data(), contents.size());
  nccl::copy_and_wait(tensor->gpu, {tensor->data, contents.data(), contents.size()});
}

}  // namespace roundel::runtime
