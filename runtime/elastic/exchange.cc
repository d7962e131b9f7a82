#include "runtime/elastic/exchange.h"

#include <algorithm>
#include <cstring>

namespace roundel::runtime {

Exchange::~Exchange() {
  if (std::ranges::all_of(operations_, [](const Operation& each) { return each.finished.load(); })) return;
  if (!context_.abort_state().ended()) {
    const Topology& topology = context_.topology();
    context_.abort_state().on_fault(
        topology.describe(topology.rank()) + " could not take part in copying the state",
        AbortState::Cause::kOwnFault);
  }
  for (const Operation& operation : operations_) context_.transfers()->wait(operation);
}

void Exchange::start(Kind kind, int rank, Buffers buffers, size_t bytes) {
  if (bytes == 0) return;
  Operation& operation = operations_.emplace_back();
  try {
    operation.description = {"", 0, {.kind = kind}, {{DataType::kUint8, {static_cast<int64_t>(bytes)}}}};
    operation.buffers = {buffers};
    operation.envelope = {context_.sets().engine(0)->traits(), rank, Envelope::kStateTag};
    context_.transfers()->start(operation);
  } catch (const std::exception&) {
    operations_.pop_back();
    throw;
  }
}

void Exchange::send(int rank, const Snapshot& snapshot, checkpoint::Scope scope) {
  const std::string index = checkpoint::encode_index(snapshot.index(scope));
  const uint64_t length = index.size();
  const std::span<std::byte> head = scratch(sizeof length + length);
  std::memcpy(head.data(), &length, sizeof length);
  std::ranges::copy(std::as_bytes(std::span(index)), head.begin() + sizeof length);
  send(rank, head.first(sizeof length));
  send(rank, head.subspan(sizeof length));
  send(rank, snapshot.host_contents());
  send(rank, snapshot.gpu_contents());
}

void Exchange::receive(int rank, Snapshot& snapshot) {
  const auto take = [&](size_t bytes) {
    const std::span<std::byte> memory = scratch(bytes);
    receive(rank, memory);
    if (bytes != 0) wait(operations_.back());
    return std::string_view(reinterpret_cast<const char*>(memory.data()), bytes);
  };
  uint64_t length = 0;
  std::memcpy(&length, take(sizeof length).data(), sizeof length);
  snapshot.lay_out(checkpoint::decode_index(take(length)));
  snapshot.provide_on_host();
  receive(rank, snapshot.host_contents());
  receive(rank, snapshot.gpu_contents());
}

void Exchange::wait() {
  for (const Operation& operation : operations_) wait(operation);
}

void Exchange::wait(const Operation& operation) {
  context_.transfers()->wait(operation);
  if (operation.failure) throw Failure(*operation.failure);
}

}  // namespace roundel::runtime
