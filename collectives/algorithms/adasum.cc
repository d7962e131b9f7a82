// Adasum's result is a weighted sum of the members' tensors, and the weights follow from their dot products.
// So each member gets one slice of every tensor, twice: first for its part of the dot products, then to add
// up. All arithmetic is in float64, and the result is rounded once.
#include <array>
#include <numeric>

#include "collectives/algorithms/algorithms.h"
#include "collectives/kernels/reduce.h"

namespace roundel::collectives {
namespace {

constexpr size_t kSlabBytes = size_t{4} << 20;
constexpr size_t kBlock = 256;
using Block = std::array<double, kBlock>;

/// Pads with zeroes.
void load(DataType type, const std::byte* from, size_t count, double scale, Block& block) {
  std::array<float, kBlock> floats;
  if (type == DataType::kFloat64) {
    std::memcpy(block.data(), from, count * sizeof(double));
  } else {
    convert({type, DataType::kFloat32}, from, count, reinterpret_cast<std::byte*>(floats.data()));
    std::copy_n(floats.begin(), count, block.begin());
  }
  std::fill(block.begin() + count, block.end(), 0);
  for (double& value : block) value *= scale;
}

void store(DataType type, const Block& block, size_t count, std::byte* to) {
  if (type == DataType::kFloat64)
    return copy_bytes(to, std::as_bytes(std::span(block)).data(), count * sizeof(double));
  std::array<float, kBlock> floats;
  std::copy(block.begin(), block.end(), floats.begin());
  convert({DataType::kFloat32, type}, reinterpret_cast<const std::byte*>(floats.data()), count, to);
}

double dot(const Block& a, const Block& b, size_t count) {
  std::array<double, 8> sums{};  // Several, so that the compiler can use vectors.
  for (size_t at = 0; at < count; at += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += a[at + lane] * b[at + lane];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

size_t pair_index(size_t a, size_t b) { return std::max(a, b) * (std::max(a, b) + 1) / 2 + std::min(a, b); }

/// Neighbours are combined in pairs, then neighbouring pairs, and so on. One without a neighbour waits a
/// level.
std::vector<double> weights_from(const std::vector<double>& dots, size_t members) {
  constexpr double kNegligible = 1.5e-154;
  std::vector<double> weights(members, 1);
  const auto dot_of = [&](Slice a, Slice b) {
    double sum = 0;
    for (size_t i = a.first; i < a.end(); ++i) {
      for (size_t j = b.first; j < b.end(); ++j) sum += weights[i] * weights[j] * dots[pair_index(i, j)];
    }
    return sum;
  };
  for (size_t width = 1; width < members; width *= 2) {
    for (size_t first = 0; first + width < members; first += 2 * width) {
      const Slice left{first, width};
      const Slice right = Slice{0, members}.piece(first + width, width);
      const double across = dot_of(left, right);
      for (const Slice side : {left, right}) {
        const double norm = dot_of(side, side);
        if (norm < kNegligible) continue;
        for (size_t i = side.first; i < side.end(); ++i) weights[i] *= 1 - across / (2 * norm);
      }
    }
  }
  return weights;
}

class Adasum {
 public:
  Adasum(Group& group, const Reduction& reduction, const std::byte* input, size_t count, Scratch& scratch)
      : group_(group),
        reduction_(reduction),
        input_(input),
        whole_{0, count},
        members_(group.layout().size()),
        size_(size_of(reduction.input)),
        each_(std::min(divide_up(count, members_), divide_up(kSlabBytes / size_, members_))),
        slices_(scratch.reserve((2 * members_ + 1) * each_ * size_)),
        spare_slab_(slices_ + members_ * each_ * size_),
        own_(spare_slab_ + members_ * each_ * size_),
        blocks_(members_) {}

  void run(std::byte* output) {
    const size_t step = each_ * members_;
    std::vector<double> dots(pair_index(members_, 0));
    for (size_t at = 0; at < whole_.count; at += step) add_dots(fetch_slices(whole_.piece(at, step)), dots);
    auto* bytes = reinterpret_cast<std::byte*>(dots.data());
    allreduce(group_, {DataType::kFloat64, DataType::kFloat64}, bytes, bytes, dots.size());
    const std::vector<double> weights = weights_from(dots, members_);

    std::vector<size_t> offsets(members_ + 1);
    for (size_t at = 0; at < whole_.count; at += step) {
      const Slice slab = whole_.piece(at, step);
      if (whole_.count > step) fetch_slices(slab);
      add_up(share(slab, group_.layout().me()).count, weights);
      for (size_t member = 0; member <= members_; ++member)
        offsets[member] = (share(slab, member).first - at) * size_;
      allgather(group_, own_, output == nullptr ? spare_slab_ : output + at * size_, offsets);
    }
  }

 private:
  [[nodiscard]] Slice share(Slice slab, size_t member) const { return slab.piece(member * each_, each_); }

  /// Returns the length of this member's slices.
  size_t fetch_slices(Slice slab) {
    if (input_ == nullptr) std::fill_n(own_, each_ * size_, std::byte{0});
    const size_t length = share(slab, group_.layout().me()).count;
    std::vector<SendRecv> pairs(members_);
    for (size_t member = 0; member < members_; ++member) {
      const Slice sent = share(slab, member);
      pairs[member] = {{input_ == nullptr ? own_ : input_ + sent.first * size_, sent.count * size_},
                       Slice{member * each_, length}.of(slices_, size_)};
    }
    alltoall(group_, pairs, each_ * size_);
    return length;
  }

  void load_blocks(Slice block) {
    for (size_t member = 0; member < members_; ++member) {
      load(reduction_.input, slices_ + (member * each_ + block.first) * size_, block.count,
           reduction_.prescale, blocks_[member]);
    }
  }

  void add_dots(size_t length, std::vector<double>& dots) {
    for (size_t at = 0; at < length; at += kBlock) {
      const Slice block = Slice{0, length}.piece(at, kBlock);
      load_blocks(block);
      for (size_t a = 0; a < members_; ++a) {
        for (size_t b = 0; b <= a; ++b) dots[pair_index(a, b)] += dot(blocks_[a], blocks_[b], block.count);
      }
    }
  }

  void add_up(size_t length, const std::vector<double>& weights) {
    for (size_t at = 0; at < length; at += kBlock) {
      const Slice block = Slice{0, length}.piece(at, kBlock);
      load_blocks(block);
      Block sum{};
      for (size_t member = 0; member < members_; ++member) {
        const double weight = weights[member] * reduction_.postscale;
        for (size_t i = 0; i < kBlock; ++i) sum[i] += weight * blocks_[member][i];
      }
      store(reduction_.input, sum, block.count, own_ + at * size_);
    }
  }

  Group& group_;
  const Reduction& reduction_;
  const std::byte* input_;
  Slice whole_;
  size_t members_;
  size_t size_;
  size_t each_;            ///< Elements of a slab that one member works on.
  std::byte* slices_;      ///< Those elements of every member's tensor.
  std::byte* spare_slab_;  ///< Stands in for a missing output.
  std::byte* own_;         ///< This member's part of the result; before that, zeroes for a missing input.
  std::vector<Block> blocks_;
};

}  // namespace

void adasum(Group& group, const Reduction& reduction, const std::byte* input, std::byte* output, size_t count,
            Scratch& scratch) {
  if (count != 0) Adasum(group, reduction, input, count, scratch).run(output);
}

}  // namespace roundel::collectives
