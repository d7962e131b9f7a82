#include "tests/stand_in/cuda/memory.h"

#include <sys/mman.h>

#include <cstring>

#include "tests/stand_in/breach.h"

namespace roundel::stand_in {
namespace {

// So that an address just beyond an allocation is in no other.
constexpr size_t kGapBytes = 4096;
constexpr std::align_val_t kAlignment{256};

}  // namespace

size_t total_memory() { return std::stoull(setting("STAND_IN_MEMORY", "17179869184")); }

Allocation::Allocation(int device, size_t bytes)
    : device_(device),
      bytes_(bytes),
      address_(static_cast<std::byte*>(
          ::mmap(nullptr, bytes + kGapBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
      contents_(static_cast<std::byte*>(::operator new(bytes, kAlignment))) {
  std::memset(contents_, 0xcd, std::min<size_t>(bytes, 1 << 20));
}

Allocation::~Allocation() {
  ::operator delete(contents_, kAlignment);
  ::munmap(address_, bytes_ + kGapBytes);
}

std::byte* Allocation::use(const void* first, size_t bytes, bool writes, const std::string& user,
                           Moment moment, const Past& past, const Past& settled) {
  const auto begin = static_cast<size_t>(static_cast<const std::byte*>(first) - address_);
  require(bytes <= bytes_ - begin, user, " reaches ", begin + bytes - bytes_, " bytes beyond an allocation");
  std::erase_if(uses_, [&](const Use& earlier) { return settled.has(earlier.moment); });
  for (const Use& earlier : uses_) {
    const bool clash = earlier.begin < begin + bytes && begin < earlier.end && (writes || earlier.writes);
    if (clash && !past.has(earlier.moment)) {
      end_with_breach(
          concat(user, " uses memory that ", earlier.user, " may still be using: no event orders them"));
    }
  }
  uses_.push_back({begin, begin + bytes, writes, moment, user});
  return contents_ + begin;
}

}  // namespace roundel::stand_in
