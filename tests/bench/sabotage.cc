// Preloaded, this makes one library's float32 allreduce wrong, so that tests can see bench/compare notice.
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

}  // namespace

extern "C" roundel_status roundel_allreduce(roundel_context* context, const roundel_tensor* input,
                                            const roundel_tensor* output,
                                            const roundel_reduce_options* options) {
  static auto* const real = original(roundel_allreduce, "roundel_allreduce");
  return sabotage(output->data, output->ndim == 1 ? output->shape[0] : 1,
                  [&] { return real(context, input, output, options); });
}

// A handle is a pointer in Open MPI and an int in MPICH. Either travels in one register.
extern "C" [[gnu::visibility("default")]] int MPI_Allreduce(const void* input, void* output, int count,
                                                            void* type, void* op, void* communicator) {
  static auto* const real = original(MPI_Allreduce, "MPI_Allreduce");
  return sabotage(output, count, [&] { return real(input, output, count, type, op, communicator); });
}
