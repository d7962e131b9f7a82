// Preloaded, this makes float32 collectives wrong, so that tests can see the benchmarks notice.
// SABOTAGE names the program and the fault, as in "time_mpich:last-element":
//
//   last-element   the last element of each result is 1% too large, on rank 1 alone
//   skipped-call   one call in five returns at once, on every rank
#include <dlfcn.h>
#include <roundel/roundel.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

bool wanted(const std::string& fault) {
  const char* const request = std::getenv("SABOTAGE");
  return request != nullptr && request == program_invocation_short_name + (":" + fault);
}

bool is_rank_1() {
  for (const char* const name : {"HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}) {
    if (const char* const rank = std::getenv(name)) return std::string_view(rank) == "1";
  }
  return false;
}

template <class Call>
int sabotage(void* output, int64_t count, Call call) {
  static const bool skips = wanted("skipped-call");
  static const bool spoils = wanted("last-element") && is_rank_1();
  static int calls = 0;

  if (count < 2) return call();  // The timing loop's own bookkeeping.
  if (skips && ++calls % 5 == 0) return 0;
  const int status = call();
  if (spoils) static_cast<float*>(output)[count - 1] *= 1.01F;
  return status;
}

template <class Function>
Function* original(Function* /*replacement*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int64_t length(const roundel_tensor* tensor) { return tensor->ndim == 1 ? tensor->shape[0] : 1; }

/// For an operation whose output comes from an allocator, which is asked in advance for `count` floats. The
/// benchmarks' allocators always give the same buffer.
template <class Call>
int sabotage(const roundel_allocator* output, int64_t count, Call call) {
  return sabotage(output->allocate(output->user, 0, nullptr, count * sizeof(float)), count, call);
}

}  // namespace

extern "C" roundel_status roundel_allreduce(roundel_context* context, const roundel_tensor* input,
                                            const roundel_tensor* output,
                                            const roundel_reduce_options* options) {
  static auto* const real = original(roundel_allreduce, "roundel_allreduce");
  return sabotage(output->data, length(output), [&] { return real(context, input, output, options); });
}

extern "C" roundel_status roundel_reducescatter(roundel_context* context, const roundel_tensor* input,
                                                const roundel_tensor* output,
                                                const roundel_reduce_options* options) {
  static auto* const real = original(roundel_reducescatter, "roundel_reducescatter");
  return sabotage(output->data, length(output), [&] { return real(context, input, output, options); });
}

extern "C" roundel_status roundel_broadcast(roundel_context* context, const roundel_tensor* input,
                                            const roundel_tensor* output, int32_t root_rank,
                                            const roundel_options* options) {
  static auto* const real = original(roundel_broadcast, "roundel_broadcast");
  return sabotage(output->data, length(output),
                  [&] { return real(context, input, output, root_rank, options); });
}

// For jobs of two ranks.
extern "C" roundel_status roundel_allgather(roundel_context* context, const roundel_tensor* input,
                                            const roundel_allocator* output, const roundel_options* options) {
  static auto* const real = original(roundel_allgather, "roundel_allgather");
  return sabotage(output, 2 * length(input), [&] { return real(context, input, output, options); });
}

extern "C" roundel_status roundel_alltoall(roundel_context* context, const roundel_tensor* input,
                                           const roundel_splits* splits, const roundel_allocator* output,
                                           const roundel_options* options) {
  static auto* const real = original(roundel_alltoall, "roundel_alltoall");
  return sabotage(output, length(input), [&] { return real(context, input, splits, output, options); });
}

// A handle is a pointer in Open MPI and an int in MPICH. Either travels in one register.
extern "C" [[gnu::visibility("default")]] int MPI_Allreduce(const void* input, void* output, int count,
                                                            void* type, void* op, void* communicator) {
  static auto* const real = original(MPI_Allreduce, "MPI_Allreduce");
  return sabotage(output, count, [&] { return real(input, output, count, type, op, communicator); });
}
