#include "runtime/elastic/shuffle.h"

#include <algorithm>
#include <bit>

namespace roundel::runtime {
namespace {

// SplitMix64's step.
uint64_t scramble(uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

}  // namespace

// A Feistel network permutes the numbers below a power of four. Applying it until the result is below `count`
// permutes those.
uint64_t shuffled(uint64_t position, uint64_t count, uint64_t seed, uint64_t epoch) {
  constexpr int kRounds = 8;
  const int half = std::max(2, (static_cast<int>(std::bit_width(count - 1)) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  const uint64_t key = scramble(scramble(seed) + epoch);
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t low = position & mask;
      position = low << half | ((position >> half ^ scramble(scramble(key + round) ^ low)) & mask);
    }
  } while (position >= count);
  return position;
}

}  // namespace roundel::runtime
