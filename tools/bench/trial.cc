#include "trial.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "common/concat.h"

namespace roundel::bench {
namespace {

constexpr size_t kPageBytes = 4096;

// In every type, an element of these bytes is none that a pattern has.
constexpr std::byte kSpoilt{0xff};

}  // namespace

size_t element_count(const Subject& subject, size_t bytes, int ranks) {
  const Kind kind = subject.operation.kind;
  if (kind == Kind::kBarrier) return 0;
  const size_t blocks = kind == Kind::kAllreduce || kind == Kind::kBroadcast ? 1 : ranks;
  return std::max<size_t>(bytes / subject.type.bytes / blocks, 1) * blocks;
}

Trial::Trial(const Context& job, const Settings& settings, const Subject& subject, size_t count)
    : job_(job),
      settings_(settings),
      subject_(subject),
      options_{.op = subject.reduction ? subject.reduction->op : ROUNDEL_SUM},
      block_(count / job.size()),
      input_(allocate(subject.operation.kind == Kind::kAllgather ? block_ : count)),
      output_(settings.in_place ? input_
                                : allocate(subject.operation.kind == Kind::kReducescatter ? block_ : count)) {
}

Trial::Buffer Trial::allocate(size_t count) const {
  const size_t bytes = count * subject_.type.bytes;
  std::shared_ptr<std::byte> memory;
  if (settings_.shared_buffers && bytes > 0) {
    const auto shared = std::make_shared<SharedBuffer<std::byte>>(job_.allocate<std::byte>(bytes));
    memory = {shared, shared->data()};
  } else {
    void* pages = std::aligned_alloc(kPageBytes, (bytes / kPageBytes + 1) * kPageBytes);
    if (pages == nullptr)
      throw std::runtime_error(concat("no memory for ", bytes, " bytes; lower --max-bytes"));
    memory.reset(static_cast<std::byte*>(pages), std::free);
  }
  return {memory, {memory.get(), bytes}, {memory.get(), subject_.type.dtype, {static_cast<int64_t>(count)}}};
}

Output Trial::into_output() {
  const auto provide = [](void* output, size_t, const roundel_tensor*, size_t bytes) -> void* {
    const std::span<std::byte> room = static_cast<Buffer*>(output)->bytes;
    return bytes <= room.size() ? room.data() : nullptr;
  };
  return Output({sizeof(roundel_allocator), provide, &output_});
}

void Trial::prepare() {
  std::ranges::fill(output_.bytes, kSpoilt);
  const Pattern pattern = subject_.reduction
                              ? Pattern::contributed(subject_.type, options_.op, job_.rank(), job_.size())
                              : Pattern::sent(subject_.type, job_.rank());
  pattern.fill(input_.bytes);
}

void Trial::run() {
  switch (subject_.operation.kind) {
    case Kind::kAllreduce: return job_.allreduce(input_.tensor, output_.tensor, options_);
    case Kind::kReducescatter: return job_.reducescatter(input_.tensor, output_.tensor, options_);
    case Kind::kAllgather: return job_.allgather(input_.tensor, into_output());
    case Kind::kAlltoall: return job_.alltoall(input_.tensor, into_output());
    case Kind::kBarrier: return job_.barrier();
    case Kind::kBroadcast:
      const roundel_tensor input = input_.tensor.as_input();
      const roundel_tensor output = output_.tensor.as_output();
      return check(roundel_broadcast(job_.get(), &input, &output, static_cast<int>(settings_.root), nullptr));
  }
}

size_t Trial::count_wrong() const {
  const Kind kind = subject_.operation.kind;
  const ElementType& type = subject_.type;
  const size_t first = kind == Kind::kReducescatter || kind == Kind::kAlltoall ? job_.rank() * block_ : 0;
  if (subject_.reduction)
    return Pattern::reduced(type, options_.op, job_.size()).count_wrong(output_.bytes, first);
  if (kind == Kind::kBroadcast)
    return Pattern::sent(type, static_cast<int>(settings_.root)).count_wrong(output_.bytes);

  size_t wrong = 0;
  const size_t block_bytes = block_ * type.bytes;
  for (int sender = 0; sender < job_.size(); ++sender) {
    wrong += Pattern::sent(type, sender)
                 .count_wrong(output_.bytes.subspan(sender * block_bytes, block_bytes), first);
  }
  return wrong;
}

}  // namespace roundel::bench
