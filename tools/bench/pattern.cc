#include "pattern.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace roundel::bench {
namespace {

constexpr int kPeriod = 1021;

// Only so many ranks bring other than the identity to one element of a sum or product, which so stays within
// an int8 and exact in a bfloat16. The ranks take turns from element to element.
constexpr int kMostContributors = 6;

/// From 1 to `most`, or 0 or 1 for bool, with no order among ranks or elements.
double scrambled(const ElementType& type, int rank, int index, uint64_t most) {
  uint64_t bits = (static_cast<uint64_t>(rank) * kPeriod + index + 1) * 0x9e3779b97f4a7c15;
  bits = ((bits ^ (bits >> 29)) * 0xbf58476d1ce4e5b9) >> 32;
  return static_cast<double>(type.dtype == ROUNDEL_BOOL ? bits % 2 : bits % most + 1);
}

double contribution(const ElementType& type, roundel_reduce_op op, int rank, int ranks, int index) {
  const bool has_turn = (rank + index) % ((ranks + kMostContributors - 1) / kMostContributors) == 0;
  switch (op) {
    case ROUNDEL_MIN:
    case ROUNDEL_MAX: return scrambled(type, rank, index, 100);
    case ROUNDEL_PRODUCT: return has_turn ? scrambled(type, rank, index, 2) : 1;
    // Orthogonal tensors, whose Adasum is their sum in whatever order they are paired.
    case ROUNDEL_ADASUM: return index % ranks == rank ? scrambled(type, rank, index, 20) : 0;
    default: return has_turn ? scrambled(type, rank, index, 20) : 0;
  }
}

double combine(roundel_reduce_op op, double a, double b) {
  switch (op) {
    case ROUNDEL_MIN: return std::min(a, b);
    case ROUNDEL_MAX: return std::max(a, b);
    case ROUNDEL_PRODUCT: return a * b;
    default: return a + b;
  }
}

}  // namespace

Pattern::Pattern(const ElementType& type, const std::vector<double>& period, double tolerance)
    : type_(type), tolerance_(tolerance), period_(period.size() * type.bytes) {
  for (size_t i = 0; i < period.size(); ++i) type.store(period[i], &period_[i * type.bytes]);
}

Pattern Pattern::sent(const ElementType& type, int rank) { return contributed(type, ROUNDEL_MAX, rank, 1); }

Pattern Pattern::contributed(const ElementType& type, roundel_reduce_op op, int rank, int ranks) {
  std::vector<double> period(kPeriod);
  for (int i = 0; i < kPeriod; ++i) period[i] = contribution(type, op, rank, ranks, i);
  return {type, period};
}

Pattern Pattern::reduced(const ElementType& type, roundel_reduce_op op, int ranks) {
  std::vector<double> period(kPeriod);
  for (int i = 0; i < kPeriod; ++i) {
    period[i] = contribution(type, op, 0, ranks, i);
    for (int rank = 1; rank < ranks; ++rank) {
      period[i] = combine(op, period[i], contribution(type, op, rank, ranks, i));
    }
    if (op == ROUNDEL_AVERAGE) period[i] *= 1.0 / ranks;
  }
  // Only an average is rounded.
  return {type, period, op == ROUNDEL_AVERAGE ? 2 * type.epsilon : 0};
}

void Pattern::fill(std::span<std::byte> elements) const {
  for (size_t at = 0; at < elements.size(); at += period_.size()) {
    std::memcpy(&elements[at], period_.data(), std::min(period_.size(), elements.size() - at));
  }
}

size_t Pattern::count_wrong(std::span<const std::byte> elements, size_t first) const {
  size_t wrong = 0;
  for (size_t phase = first % kPeriod * type_.bytes; !elements.empty(); phase = 0) {
    const size_t bytes = std::min(period_.size() - phase, elements.size());
    if (std::memcmp(elements.data(), &period_[phase], bytes) != 0) {
      for (size_t at = 0; at < bytes; at += type_.bytes) {
        const double wanted = type_.load(&period_[phase + at]);
        wrong += std::abs(type_.load(&elements[at]) - wanted) <= tolerance_ * wanted ? 0 : 1;
      }
    }
    elements = elements.subspan(bytes);
  }
  return wrong;
}

}  // namespace roundel::bench
