#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

namespace roundel::collectives::shm {

/// Some of a host's ranks, as bits in zero-filled shared memory. Any thread may call anything.
class RankSet {
 public:
  using Word = std::atomic<uint64_t>;

  [[nodiscard]] static size_t words_for(int ranks) { return (ranks + kBits - 1) / kBits; }

  RankSet(Word* words, int ranks) : words_(words, words_for(ranks)) {}

  void insert(int rank) const { words_[rank / kBits].fetch_or(bit(rank)); }
  void erase(int rank) const { words_[rank / kBits].fetch_and(~bit(rank)); }
  [[nodiscard]] bool contains(int rank) const { return (words_[rank / kBits].load() & bit(rank)) != 0; }

  template <class Visit>
  void for_each(Visit visit) const {
    for (size_t word = 0; word < words_.size(); ++word) {
      for (uint64_t bits = words_[word].load(); bits != 0; bits &= bits - 1)
        visit(static_cast<int>(word) * kBits + std::countr_zero(bits));
    }
  }

 private:
  static constexpr int kBits = 64;

  [[nodiscard]] static uint64_t bit(int rank) { return uint64_t{1} << rank % kBits; }

  std::span<Word> words_;
};

}  // namespace roundel::collectives::shm
