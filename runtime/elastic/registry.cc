#include "runtime/elastic/registry.h"

#include <set>

#include "collectives/nccl/device.h"
#include "common/concat.h"
#include "common/failure.h"
#include "runtime/printable.h"

namespace roundel::runtime {
namespace {

void copy(const Registry::Tensor& tensor, std::byte* to, const std::byte* from) {
  if (!tensor.type.on_gpu) return collectives::copy_bytes(to, from, tensor.type.bytes());
  const bool to_gpu = to == tensor.data;
  collectives::nccl::copy_and_wait(tensor.gpu, tensor.stream, to, from, tensor.type.bytes(), to_gpu);
}

std::string describe(const TensorType& type) { return concat(name_of(type.element), ' ', type.shape_text()); }

}  // namespace

size_t Registry::tensor_bytes() const {
  size_t bytes = 0;
  for (const auto& [name, item] : items_) {
    if (const auto* tensor = std::get_if<Tensor>(&item)) bytes += tensor->type.bytes();
  }
  return bytes;
}

void Registry::prepare() {
  saved_objects_.clear();
  std::set<std::pair<int, void*>> streams;
  for (const auto& [name, item] : items_) {
    if (const auto* object = std::get_if<Object>(&item)) saved_objects_.push_back(object->save());
    const auto* tensor = std::get_if<Tensor>(&item);
    if (tensor != nullptr && tensor->type.on_gpu) streams.emplace(tensor->gpu, tensor->stream);
  }
  for (const auto& [gpu, stream] : streams)
    collectives::nccl::copy_and_wait(gpu, stream, nullptr, nullptr, 0, false);
}

void Registry::save(Snapshot& snapshot) {
  std::vector<Snapshot::Entry> entries;
  entries.reserve(items_.size());
  auto object = saved_objects_.begin();
  for (const auto& [name, item] : items_) {
    const auto* tensor = std::get_if<Tensor>(&item);
    entries.push_back(
        {name, tensor == nullptr,
         tensor != nullptr ? tensor->type : TensorType{DataType::kUint8, {std::ssize(*object++)}}});
  }
  snapshot.lay_out(std::move(entries));

  object = saved_objects_.begin();
  auto entry = snapshot.entries().begin();
  for (const auto& [name, item] : items_) {
    const std::span<std::byte> to = snapshot.contents(*entry++);
    if (const auto* tensor = std::get_if<Tensor>(&item)) {
      copy(*tensor, to.data(), tensor->data);
    } else {
      collectives::copy_bytes(to.data(), object++->data(), to.size());
    }
  }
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
  throw Failure(Failure::Kind::kMismatch,
                concat("the saved state has ", in_quotes(entry.name), " as ", saved, ", but this worker has ",
                       live, "; track the same state on every worker, and in every job that resumes"));
}

void Registry::load(const Snapshot& snapshot) {
  for (const Snapshot::Entry& entry : snapshot.entries()) (void)item_for(entry);
  for (const Snapshot::Entry& entry : snapshot.entries()) {
    const Item& item = items_.at(entry.name);
    if (const auto* tensor = std::get_if<Tensor>(&item)) {
      copy(*tensor, tensor->data, snapshot.contents(entry).data());
    } else {
      std::get<Object>(item).load(snapshot.contents(entry));
    }
  }
}

}  // namespace roundel::runtime
