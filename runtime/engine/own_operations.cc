#include "runtime/engine/own_operations.h"

#include <cstring>

#include "collectives/scratch.h"
#include "common/concat.h"

namespace roundel::runtime {
namespace {

void run(Engine& engine, Operation& operation, const char* name, Terms terms, TensorType type,
         Buffers buffers, Gpu* gpu = nullptr) {
  operation.description = {concat("roundel.", name), 0, terms, {std::move(type)}};
  operation.buffers = {buffers};
  if (gpu != nullptr) gpu->admit(operation);
  engine.run(operation);
  if (operation.failure) throw Failure(*operation.failure);
}

}  // namespace

void reduce_numbers(Engine& engine, const char* name, ReduceOp op, std::span<uint64_t> numbers) {
  Operation operation;
  std::byte* bytes = std::as_writable_bytes(numbers).data();
  run(engine, operation, name, {.kind = Kind::kAllreduce, .op = op},
      {DataType::kUint64, {std::ssize(numbers)}}, {bytes, bytes});
}

void broadcast_bytes(Engine& engine, const char* name, std::span<std::byte> bytes, int root) {
  Operation operation;
  run(engine, operation, name, {.root = root, .kind = Kind::kBroadcast},
      {DataType::kUint8, {std::ssize(bytes)}}, {bytes.data(), bytes.data()});
}

void broadcast_text(Engine& engine, const char* name, std::string& text, int root) {
  uint64_t length = text.size();
  broadcast_bytes(engine, name, std::as_writable_bytes(std::span(&length, 1)), root);
  text.resize(length);
  broadcast_bytes(engine, name, std::as_writable_bytes(std::span(text)), root);
}

void run_on_gpu(Engine& engine, Gpu& gpu, const char* name, Terms terms, TensorType type, std::byte* memory,
                int index) {
  Operation operation;
  operation.gpu.index = index;
  operation.completion = Completion::kWhenDone;
  run(engine, operation, name, terms, std::move(type), {memory, memory}, &gpu);
}

std::vector<uint64_t> gather_all(Engine& engine, const char* name, std::span<const uint64_t> numbers) {
  std::vector<uint64_t> all;
  Operation operation;
  operation.allocate = [&](const Operation& /*self*/, size_t /*index*/, const TensorType& output) {
    all.resize(output.count());
    return reinterpret_cast<std::byte*>(all.data());
  };
  run(engine, operation, name, {.kind = Kind::kAllgather}, {DataType::kUint64, {TensorType::kOpen}},
      {std::as_bytes(numbers).data(), nullptr, std::ssize(numbers)});
  return all;
}

std::vector<std::pair<int, std::string>> gather_texts(Engine& engine, const char* name,
                                                      std::string_view text) {
  const auto words_for = [](size_t bytes) { return 2 + collectives::divide_up(bytes, sizeof(uint64_t)); };
  std::vector<uint64_t> own;
  if (!text.empty()) {
    own = {static_cast<uint64_t>(engine.layout().me()), text.size()};
    own.resize(words_for(text.size()));
    std::memcpy(&own[2], text.data(), text.size());
  }
  const std::vector<uint64_t> all = gather_all(engine, name, own);
  std::vector<std::pair<int, std::string>> texts;
  for (size_t at = 0; at < all.size(); at += words_for(all[at + 1]))
    texts.emplace_back(all[at], std::string(reinterpret_cast<const char*>(&all[at + 2]), all[at + 1]));
  return texts;
}

}  // namespace roundel::runtime
