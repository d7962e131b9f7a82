#include "runtime/engine/description.h"

#include <catch2/catch.hpp>
#include <set>

#include "common/failure.h"
#include "runtime/engine/mismatch.h"

namespace roundel::runtime {
namespace {

Description gradient() {
  return {"grad", 0, {.kind = Kind::kAllreduce, .op = ReduceOp::kAverage}, {{DataType::kFloat32, {2, 3}}}};
}

TEST_CASE("a description survives encoding, and a cut one is refused") {
  Description description = gradient();
  description.tensors.push_back({DataType::kBool, {}});
  std::string bytes;
  description.encode(bytes);
  std::string_view rest = bytes;
  CHECK(Description::decode(rest) == description);
  CHECK(rest.empty());
  for (size_t length = 0; length < bytes.size(); ++length) {
    rest = std::string_view(bytes).substr(0, length);
    CHECK_THROWS_AS(Description::decode(rest), Failure);
  }
}

TEST_CASE("digests tell apart sets of operations that differ slightly") {
  std::set<uint64_t> digests;
  size_t made = 0;
  for (int64_t rows = 0; rows < 40; ++rows) {
    for (int64_t columns = 0; columns < 40; ++columns) {
      for (uint64_t number = 1; number < 40; ++number, ++made) {
        const Description first{"", number, {}, {{DataType::kFloat32, {rows}}}};
        const Description second{"", number + 1, {}, {{DataType::kFloat32, {columns}}}};
        digests.insert(first.hash() + second.hash());
      }
    }
  }
  CHECK(digests.size() == made);
}

TEST_CASE("a mismatch names the difference and shows each side") {
  const Description usual = gradient();
  Description odd = usual;
  odd.tensors[0].element = DataType::kInt32;
  const std::vector<Side> sides{{&usual, {0, 1, 3}}, {&odd, {2}}};
  CHECK(explain_mismatch(sides, {}) ==
        "ranks disagree about the type of operation 'grad':\n"
        "  ranks 0-1, 3: allreduce (average) of float32 [2, 3]\n"
        "  rank 2: allreduce (average) of int32 [2, 3]");
}

}  // namespace
}  // namespace roundel::runtime
