#pragma once

#include <span>
#include <string>
#include <utility>

#include "runtime/engine/engine.h"
#include "runtime/generation/gpu.h"

// Blocking collectives for the runtime's own use. Their names begin with "roundel.". They throw Failure.
namespace roundel::runtime {

void reduce_numbers(Engine& engine, const char* name, ReduceOp op, std::span<uint64_t> numbers);

/// `root` is a rank of the job. All bring equally many bytes.
void broadcast_bytes(Engine& engine, const char* name, std::span<std::byte> bytes, int root);

/// Whatever the others' lengths.
void broadcast_text(Engine& engine, const char* name, std::string& text, int root);

/// In place, on memory of GPU `index` that no stream is using. Returns when the GPU is done.
void run_on_gpu(Engine& engine, Gpu& gpu, const char* name, Terms terms, TensorType type, std::byte* memory,
                int index);

/// Every member's, in rank order, apart from those that are empty.
[[nodiscard]] std::vector<std::pair<int, std::string>> gather_texts(Engine& engine, const char* name,
                                                                    std::string_view text);

/// Every member's, in rank order. Their lengths may differ.
[[nodiscard]] std::vector<uint64_t> gather_all(Engine& engine, const char* name,
                                               std::span<const uint64_t> numbers);

}  // namespace roundel::runtime
