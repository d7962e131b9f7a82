/* Roundel's C API: collective operations between the workers of a job.
 *
 * Compatibility. Handles are opaque. A struct that begins with `struct_size` grows only at its end; start
 * from its ROUNDEL_*_INIT value, and a program built against this header works with every later library.
 *
 * Errors. A call that can fail returns a status, and roundel_last_error() then says why. The library never
 * ends the process.
 *
 * Threads. Any thread may call anything, except that roundel_shutdown must not overlap other calls on its
 * context and that a request belongs to one thread at a time.
 */
#ifndef ROUNDEL_ROUNDEL_H_
#define ROUNDEL_ROUNDEL_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ROUNDEL_API __attribute__((visibility("default")))

/* ---- Errors ---- */

typedef int32_t roundel_status;
enum {
  ROUNDEL_OK = 0,
  /* Refused on this rank before anything was sent. The job stays usable. */
  ROUNDEL_INVALID_ARGUMENT = 1,
  /* Ranks disagree about an operation. Each of them gets this, and the job stays usable. */
  ROUNDEL_MISMATCH = 2,
  /* A peer died or left. Every later operation on this context fails in the same way, until it rejoins. */
  ROUNDEL_ABORTED = 3,
  /* Valid, but this build or this host cannot do it. */
  ROUNDEL_UNSUPPORTED = 4,
  /* The operating system refused something, such as memory. */
  ROUNDEL_SYSTEM_ERROR = 5,
  /* A bug in Roundel. */
  ROUNDEL_INTERNAL_ERROR = 6,
  /* From roundel_wait only: the time ran out, and the operation goes on. */
  ROUNDEL_PENDING = 7,
  /* From a commit of an elastic job: workers are joining or leaving. See elastic.h. */
  ROUNDEL_HOSTS_CHANGED = 8,
  /* An elastic job has ended or shrunk, and does not need this worker. It should exit with 0. */
  ROUNDEL_DISMISSED = 9
};

/* Why the calling thread's last failed call failed. Valid until its next failed call. */
ROUNDEL_API const char* roundel_last_error(void);

/* 1 if that error was the ROUNDEL_SYSTEM_ERROR of a worker whose own GPU is out of memory. */
ROUNDEL_API int32_t roundel_ran_out_of_gpu_memory(void);

/* The library's version, as "major.minor.patch". */
ROUNDEL_API const char* roundel_version(void);

/* ---- Tensors ---- */

typedef int32_t roundel_dtype;
enum {
  ROUNDEL_UINT8 = 0,
  ROUNDEL_INT8 = 1,
  ROUNDEL_UINT16 = 2,
  ROUNDEL_INT16 = 3,
  ROUNDEL_UINT32 = 4,
  ROUNDEL_INT32 = 5,
  ROUNDEL_UINT64 = 6,
  ROUNDEL_INT64 = 7,
  ROUNDEL_FLOAT16 = 8,
  ROUNDEL_BFLOAT16 = 9,
  ROUNDEL_FLOAT32 = 10,
  ROUNDEL_FLOAT64 = 11,
  ROUNDEL_BOOL = 12,
  /* Pairs of float32 or float64. Of the reductions they have the sum and the average. */
  ROUNDEL_COMPLEX64 = 13,
  ROUNDEL_COMPLEX128 = 14,
  /* These are moved, and never reduced. */
  ROUNDEL_FLOAT8_E4M3FN = 15,
  ROUNDEL_FLOAT8_E5M2 = 16
};

typedef int32_t roundel_device_type;
enum { ROUNDEL_CPU = 0, ROUNDEL_CUDA = 1 };

enum { ROUNDEL_MAX_DIMENSIONS = 64, ROUNDEL_MAX_NAME_BYTES = 4096 };

/* A view of contiguous, row-major memory. The struct and its shape are read during the call; `data` is in use
 * until the operation has finished. */
typedef struct roundel_tensor {
  size_t struct_size;
  /* Aligned to the element's size, except on the CPU in a state. May be NULL when there are no elements. */
  void* data;
  const int64_t* shape;
  int32_t ndim; /* 0 for a scalar. */
  roundel_dtype dtype;
  roundel_device_type device_type;
  /* Both are ignored on the CPU. A worker keeps to one GPU. The operation begins after all that is on the
   * stream, a cudaStream_t, at submission; roundel_completion says when it has finished. */
  int32_t device_index;
  void* stream;
} roundel_tensor;
#define ROUNDEL_TENSOR_INIT \
  { sizeof(roundel_tensor), NULL, NULL, 0, ROUNDEL_FLOAT32, ROUNDEL_CPU, 0, NULL }

/* The device_index of memory on a GPU, for a framework that numbers its devices in its own way. */
ROUNDEL_API roundel_status roundel_gpu_of(const void* memory, int32_t* device_index);

/* ---- Joining a job ---- */

/* This worker's place in the job. A process started by the launcher has one at a time. */
typedef struct roundel_context roundel_context;

/* Some ranks of the job, in any order. */
typedef struct roundel_ranks {
  const int32_t* ranks;
  size_t count;
} roundel_ranks;

typedef struct roundel_init_options {
  size_t struct_size;
  /* Most bytes of tensors that travel as one; 0 turns fusion off. Negative: HOROVOD_FUSION_THRESHOLD, or
   * 128 MiB. The smallest value of all ranks applies. */
  int64_t fusion_threshold_bytes;
  /* Become process sets 1, 2 and so on. Every rank passes the same. */
  const roundel_ranks* process_sets;
  size_t process_set_count;
} roundel_init_options;
#define ROUNDEL_INIT_OPTIONS_INIT \
  { sizeof(roundel_init_options), -1, NULL, 0 }

/* Returns once every worker of the job has called it. With no launcher, the process is a world of one.
 * `options` may be NULL, here and in every other call. */
ROUNDEL_API roundel_status roundel_init(const roundel_init_options* options, roundel_context** context);

/* Leaves the job and frees the context. Unfinished operations fail with ROUNDEL_ABORTED, on this rank and on
 * those that wait for it. roundel_init may follow. NULL is allowed. */
ROUNDEL_API void roundel_shutdown(roundel_context* context);

/* Makes every unfinished and later operation fail with ROUNDEL_ABORTED and this reason, on all ranks. */
ROUNDEL_API void roundel_abort(roundel_context* context, const char* reason);

/* Whether operations now fail with ROUNDEL_ABORTED, as a rank has died, left or aborted. It never waits. */
ROUNDEL_API int32_t roundel_is_aborted(const roundel_context* context);

/* Each returns -1 for NULL. The local pair counts the workers of this host; the cross pair counts the hosts
 * that have a worker of this local rank. */
ROUNDEL_API int32_t roundel_rank(const roundel_context* context);
ROUNDEL_API int32_t roundel_size(const roundel_context* context);
ROUNDEL_API int32_t roundel_local_rank(const roundel_context* context);
ROUNDEL_API int32_t roundel_local_size(const roundel_context* context);
ROUNDEL_API int32_t roundel_cross_rank(const roundel_context* context);
ROUNDEL_API int32_t roundel_cross_size(const roundel_context* context);
/* 1 if all hosts have equally many workers, and otherwise 0. A newcomer cannot know until it is admitted. */
ROUNDEL_API int32_t roundel_is_homogeneous(const roundel_context* context);

/* ---- Process sets ----
 *
 * A process set is some ranks that run operations among themselves. Sets may overlap, and none waits for
 * another. Set 0 has all ranks. Only a set's members may submit to it.
 */

/* Every rank of the job, member or not, makes each of these two calls, in the same order. Ids count from 1,
 * and freed ones are reused, oldest first. A set can be removed once this rank has no operation under way in
 * it. After a change of an elastic job's workers, adding the ranks of a set that has lasted gives that set,
 * and removing one that is gone does nothing. */
ROUNDEL_API roundel_status roundel_process_set_add(roundel_context* context, const int32_t* ranks,
                                                   size_t count, int32_t* process_set);
ROUNDEL_API roundel_status roundel_process_set_remove(roundel_context* context, int32_t process_set);

/* The set's size, and this rank's position among its sorted ranks, or in a group's own order. -1 for an
 * unknown set, and as the position of a rank outside it. */
ROUNDEL_API int32_t roundel_process_set_size(const roundel_context* context, int32_t process_set);
ROUNDEL_API int32_t roundel_process_set_rank(const roundel_context* context, int32_t process_set);

/* ---- Named groups ----
 *
 * A group is like a process set, and its id goes wherever a set's does. But only its members make it, they
 * choose its order of ranks, and several groups may have the same ranks. Blocks and splits follow that order;
 * roots and peers are always ranks of the job. A group has no join. It ends with roundel_shutdown, and with
 * any change of an elastic job's workers. Its id means nothing on another rank.
 */

typedef struct roundel_group_options {
  size_t struct_size;
  /* 1: its collectives match and run in the order of their submission, one at a time. A name is then only
   * compared, and may be in use several times. */
  int32_t ordered;
  int32_t reserved;   /* 0. */
  int64_t timeout_ms; /* For the creation itself; see roundel_options. */
  /* 1: on the CPU, sums, averages and products take the members in the order of their ranks in the job. The
   * bits of an element then depend neither on the layout of hosts, nor on its tensor, nor on fusion. */
  int32_t reproducible;
  int32_t reserved2; /* 0. */
} roundel_group_options;
#define ROUNDEL_GROUP_OPTIONS_INIT \
  { sizeof(roundel_group_options), 0, 0, 0, 0, 0 }

/* Returns once all of `ranks`, among which is this one, have called it with the same name, ranks and order,
 * and the same `ordered` and `reproducible`. */
ROUNDEL_API roundel_status roundel_group_create(roundel_context* context, const char* name,
                                                const int32_t* ranks, size_t count,
                                                const roundel_group_options* options, int32_t* group);

/* ---- Shared buffers ---- */

/* Zero-filled, page-aligned memory that the other workers of this host can reach. When all of them pass such
 * memory to an allreduce, it is reduced where it lies. It is not a collective call. The memory stays valid
 * until roundel_free, also after roundel_shutdown; a forked child does not have it. */
ROUNDEL_API roundel_status roundel_alloc(roundel_context* context, size_t bytes, void** memory);
/* NULL is allowed. */
ROUNDEL_API roundel_status roundel_free(void* memory);

/* ---- Operations ----
 *
 * Operations match across ranks by name, so ranks may submit them in any order. A name is free again once its
 * operation has finished. Unnamed operations are numbered, and must come in the same order on every rank.
 * The output of a failed operation is undefined. N is the size of the process set, and a row is a step along
 * the first dimension.
 *
 * A grouped operation takes arrays of `count` tensors, whose types may differ. It matches and finishes as
 * one.
 */

/* An operation under way. Free it with roundel_request_free. */
typedef struct roundel_request roundel_request;

/* Waits for up to `timeout_ms` (0 polls, negative waits for good), and returns the operation's status or
 * ROUNDEL_PENDING. May be repeated, also after roundel_shutdown. */
ROUNDEL_API roundel_status roundel_wait(roundel_request* request, int64_t timeout_ms);

/* Waits for good. If the operation finishes at its launch, `stream` then waits for it too. */
ROUNDEL_API roundel_status roundel_wait_on_stream(roundel_request* request, void* stream);

/* Has `callback` called once, when the operation finishes, or at once if it has. No wait returns before the
 * callback has. It runs on any thread, and holds up other operations: it must not block, and the library
 * refuses its calls. `error` is "" for ROUNDEL_OK, and valid during the call. */
typedef void (*roundel_callback)(void* user, roundel_status status, const char* error);
ROUNDEL_API roundel_status roundel_on_completion(roundel_request* request, roundel_callback callback,
                                                 void* user);

/* Waits for the operation, so that its tensors are no longer in use, and frees the request. NULL is allowed.
 */
ROUNDEL_API void roundel_request_free(roundel_request* request);

/* When an operation on GPU tensors counts as finished. Ranks may choose differently. */
typedef int32_t roundel_completion;
enum {
  /* When the GPU is done. With HOROVOD_ENABLE_ASYNC_COMPLETION=1, at its launch, and a failure then lets
   * garbage through to the tensors' streams. */
  ROUNDEL_COMPLETE_BY_DEFAULT = 0,
  /* Once every rank has submitted it and it is launched. A wait makes the tensors' streams wait for the GPU,
   * so the tensors may then be used and freed in the order of those. A failure shows in a later call. In an
   * elastic job the streams then go on with garbage, which no commit takes; in any other they wait for good.
   */
  ROUNDEL_COMPLETE_AT_LAUNCH = 1,
  ROUNDEL_COMPLETE_WHEN_DONE = 2,
  /* As at launch, but only the streams that are given to roundel_wait_on_stream wait for the GPU. If there
   * are none, the tensors' streams do when the request is freed. A blocking call finishes at launch. */
  ROUNDEL_COMPLETE_ON_STREAM = 3
};

/* Waits for the GPU to do the operations that have finished at their launch, and tells if one has failed. */
ROUNDEL_API roundel_status roundel_synchronize(roundel_context* context);

typedef int32_t roundel_reduce_op;
enum {
  ROUNDEL_AVERAGE = 0,
  ROUNDEL_SUM = 1,
  ROUNDEL_ADASUM = 2,
  ROUNDEL_MIN = 3,
  ROUNDEL_MAX = 4,
  ROUNDEL_PRODUCT = 5,
  /* For integers and bool, with no scale factors. */
  ROUNDEL_BITWISE_AND = 6,
  ROUNDEL_BITWISE_OR = 7,
  ROUNDEL_BITWISE_XOR = 8
};

typedef struct roundel_reduce_options {
  size_t struct_size;
  const char* name;    /* NULL or "" for none. */
  int32_t process_set; /* 0 is the set of all ranks. */
  roundel_reduce_op op;
  double prescale;
  double postscale;
  /* 1: it is fused with no other operation, so its rounding does not depend on what else is under way. */
  int32_t alone;
  int32_t reserved; /* 0. */
  roundel_completion completion;
  int32_t reserved2;  /* 0. */
  int64_t timeout_ms; /* As in roundel_options. */
} roundel_reduce_options;
#define ROUNDEL_REDUCE_OPTIONS_INIT \
  { sizeof(roundel_reduce_options), NULL, 0, ROUNDEL_AVERAGE, 1.0, 1.0, 0, 0, 0, 0, 0 }

/* For operations that reduce nothing. */
typedef struct roundel_options {
  size_t struct_size;
  const char* name;
  int32_t process_set;
  int32_t reserved; /* 0. Fills the padding, so that a later field changes struct_size. */
  roundel_completion completion;
  int32_t reserved2; /* 0. */
  /* 0 for none. About a second after this time, an unfinished operation aborts the job, with a reason that
   * names the ranks that it has waited for. For a send or a receive, time counts only while a thread waits
   * for it or it has a callback. */
  int64_t timeout_ms;
} roundel_options;
#define ROUNDEL_OPTIONS_INIT \
  { sizeof(roundel_options), NULL, 0, 0, 0, 0, 0 }

/* output = postscale * reduce(prescale * input), with the same bits on every rank. `output` has the type and
 * shape of `input`, and is either the same memory or apart from it. */
ROUNDEL_API roundel_status roundel_allreduce(roundel_context* context, const roundel_tensor* input,
                                             const roundel_tensor* output,
                                             const roundel_reduce_options* options);
ROUNDEL_API roundel_status roundel_allreduce_async(roundel_context* context, const roundel_tensor* input,
                                                   const roundel_tensor* output,
                                                   const roundel_reduce_options* options,
                                                   roundel_request** request);

ROUNDEL_API roundel_status roundel_grouped_allreduce(roundel_context* context, const roundel_tensor* inputs,
                                                     const roundel_tensor* outputs, size_t count,
                                                     const roundel_reduce_options* options);
ROUNDEL_API roundel_status roundel_grouped_allreduce_async(roundel_context* context,
                                                           const roundel_tensor* inputs,
                                                           const roundel_tensor* outputs, size_t count,
                                                           const roundel_reduce_options* options,
                                                           roundel_request** request);

/* Reduces as allreduce does, but gives each member only its block of the rows. Of d rows, the member at
 * position r gets d / N, and one more if r < d % N. `output` has that shape, and is apart from `input` or is
 * that block of it. Adasum is refused. */
ROUNDEL_API roundel_status roundel_reducescatter(roundel_context* context, const roundel_tensor* input,
                                                 const roundel_tensor* output,
                                                 const roundel_reduce_options* options);
ROUNDEL_API roundel_status roundel_reducescatter_async(roundel_context* context, const roundel_tensor* input,
                                                       const roundel_tensor* output,
                                                       const roundel_reduce_options* options,
                                                       roundel_request** request);
ROUNDEL_API roundel_status roundel_grouped_reducescatter(roundel_context* context,
                                                         const roundel_tensor* inputs,
                                                         const roundel_tensor* outputs, size_t count,
                                                         const roundel_reduce_options* options);
ROUNDEL_API roundel_status roundel_grouped_reducescatter_async(roundel_context* context,
                                                               const roundel_tensor* inputs,
                                                               const roundel_tensor* outputs, size_t count,
                                                               const roundel_reduce_options* options,
                                                               roundel_request** request);

/* Reduces as allreduce does, but only the root gets the result. The others' `output` may be NULL. Adasum is
 * refused. */
ROUNDEL_API roundel_status roundel_reduce(roundel_context* context, const roundel_tensor* input,
                                          const roundel_tensor* output, int32_t root_rank,
                                          const roundel_reduce_options* options);
ROUNDEL_API roundel_status roundel_reduce_async(roundel_context* context, const roundel_tensor* input,
                                                const roundel_tensor* output, int32_t root_rank,
                                                const roundel_reduce_options* options,
                                                roundel_request** request);

/* In these three, each member has a block of the same type and shape. The whole has N times its elements, in
 * any shape, and only the root of a gather or scatter needs it. A block is apart from the whole, or in its
 * own place there. No sizes are exchanged. */
ROUNDEL_API roundel_status roundel_allgather_into(roundel_context* context, const roundel_tensor* input,
                                                  const roundel_tensor* output,
                                                  const roundel_options* options);
ROUNDEL_API roundel_status roundel_allgather_into_async(roundel_context* context, const roundel_tensor* input,
                                                        const roundel_tensor* output,
                                                        const roundel_options* options,
                                                        roundel_request** request);
ROUNDEL_API roundel_status roundel_gather(roundel_context* context, const roundel_tensor* input,
                                          const roundel_tensor* output, int32_t root_rank,
                                          const roundel_options* options);
ROUNDEL_API roundel_status roundel_gather_async(roundel_context* context, const roundel_tensor* input,
                                                const roundel_tensor* output, int32_t root_rank,
                                                const roundel_options* options, roundel_request** request);
ROUNDEL_API roundel_status roundel_scatter(roundel_context* context, const roundel_tensor* input,
                                           const roundel_tensor* output, int32_t root_rank,
                                           const roundel_options* options);
ROUNDEL_API roundel_status roundel_scatter_async(roundel_context* context, const roundel_tensor* input,
                                                 const roundel_tensor* output, int32_t root_rank,
                                                 const roundel_options* options, roundel_request** request);

/* Provides the outputs whose shapes depend on the other ranks. */
typedef struct roundel_allocator {
  size_t struct_size;
  /* Returns `bytes` of memory, apart from the input, for the output of the operation's tensor `index`.
   * `wanted` is that output without its data, on the input's device and stream. It is called once for each
   * output, on any thread, and must not submit or wait for an operation. NULL aborts the job, unless `bytes`
   * is 0. */
  void* (*allocate)(void* user, size_t index, const roundel_tensor* wanted, size_t bytes);
  void* user; /* In use until the operation has finished. */
} roundel_allocator;
#define ROUNDEL_ALLOCATOR_INIT \
  { sizeof(roundel_allocator), NULL, NULL }

/* Joins the members' rows, in the order of their ranks. Each may bring any number of them. */
ROUNDEL_API roundel_status roundel_allgather(roundel_context* context, const roundel_tensor* input,
                                             const roundel_allocator* output, const roundel_options* options);
ROUNDEL_API roundel_status roundel_allgather_async(roundel_context* context, const roundel_tensor* input,
                                                   const roundel_allocator* output,
                                                   const roundel_options* options, roundel_request** request);
ROUNDEL_API roundel_status roundel_grouped_allgather(roundel_context* context, const roundel_tensor* inputs,
                                                     size_t count, const roundel_allocator* outputs,
                                                     const roundel_options* options);
ROUNDEL_API roundel_status roundel_grouped_allgather_async(roundel_context* context,
                                                           const roundel_tensor* inputs, size_t count,
                                                           const roundel_allocator* outputs,
                                                           const roundel_options* options,
                                                           roundel_request** request);

typedef struct roundel_splits {
  size_t struct_size;
  size_t count; /* Of each array: N. */
  /* How many consecutive rows go to each member; rows left over go nowhere. NULL for equal parts. */
  const int64_t* send;
  /* If not NULL, gets how many rows came from each member. In use until the operation has finished. */
  int64_t* received;
} roundel_splits;
#define ROUNDEL_SPLITS_INIT \
  { sizeof(roundel_splits), 0, NULL, NULL }

/* Sends each member some rows of `input`. The output has the rows received, in the order of their senders.
 * `splits` may be NULL, for equal parts. */
ROUNDEL_API roundel_status roundel_alltoall(roundel_context* context, const roundel_tensor* input,
                                            const roundel_splits* splits, const roundel_allocator* output,
                                            const roundel_options* options);
ROUNDEL_API roundel_status roundel_alltoall_async(roundel_context* context, const roundel_tensor* input,
                                                  const roundel_splits* splits,
                                                  const roundel_allocator* output,
                                                  const roundel_options* options, roundel_request** request);

/* The same, into a given output. Each array of splits has N counts of rows, or is NULL for equal parts. If a
 * member expects other rows than are sent to it, all get ROUNDEL_MISMATCH. */
ROUNDEL_API roundel_status roundel_alltoall_into(roundel_context* context, const roundel_tensor* input,
                                                 const int64_t* send_splits, const roundel_tensor* output,
                                                 const int64_t* receive_splits,
                                                 const roundel_options* options);
ROUNDEL_API roundel_status roundel_alltoall_into_async(roundel_context* context, const roundel_tensor* input,
                                                       const int64_t* send_splits,
                                                       const roundel_tensor* output,
                                                       const int64_t* receive_splits,
                                                       const roundel_options* options,
                                                       roundel_request** request);

/* Copies the root's `input` to every rank's `output`. `root_rank` is a rank of the job. */
ROUNDEL_API roundel_status roundel_broadcast(roundel_context* context, const roundel_tensor* input,
                                             const roundel_tensor* output, int32_t root_rank,
                                             const roundel_options* options);
ROUNDEL_API roundel_status roundel_broadcast_async(roundel_context* context, const roundel_tensor* input,
                                                   const roundel_tensor* output, int32_t root_rank,
                                                   const roundel_options* options, roundel_request** request);

/* Finishes once every rank has entered it. It does not wait for other operations. */
ROUNDEL_API roundel_status roundel_barrier(roundel_context* context, const roundel_options* options);
ROUNDEL_API roundel_status roundel_barrier_async(roundel_context* context, const roundel_options* options,
                                                 roundel_request** request);

/* For a rank that has run out of work: finishes once every member has joined. Meanwhile this rank adds
 * nothing to the others' allreduces and allgathers, and counts as having entered their barriers. An average
 * still divides by N. Their other operations fail as a mismatch. `last_rank` may be NULL; it gets the rank
 * that joined last, the same on all: one that has taken part in the most operations. The options' name is not
 * used. */
ROUNDEL_API roundel_status roundel_join(roundel_context* context, const roundel_options* options,
                                        int32_t* last_rank);
ROUNDEL_API roundel_status roundel_join_async(roundel_context* context, const roundel_options* options,
                                              int32_t* last_rank, roundel_request** request);

/* A group's last operation: it finishes, after this rank's earlier collectives, once every member has called
 * it. A member that still needs this one gets an error. */
ROUNDEL_API roundel_status roundel_group_destroy(roundel_context* context, int32_t group);
ROUNDEL_API roundel_status roundel_group_destroy_async(roundel_context* context, int32_t group,
                                                       roundel_request** request);

/* For a rank that has done its work, since its shutdown would end the operations that others still run among
 * themselves. Destroys its groups, and returns once all of their members have. Meanwhile, any operation that
 * needs this rank aborts the job. Only roundel_shutdown may follow. */
ROUNDEL_API roundel_status roundel_linger(roundel_context* context);

/* ---- Send and receive ----
 *
 * A receive matches the oldest send to it of the same process set or group, sender and tag. Both finish only
 * then, and both get ROUNDEL_MISMATCH unless type, number of elements and kind of device are equal. They
 * neither wait for collectives nor hold them up. `peer` is another rank of the job, and the options have no
 * name.
 */

enum { ROUNDEL_ANY_SOURCE = -1 };

ROUNDEL_API roundel_status roundel_send(roundel_context* context, const roundel_tensor* input, int32_t peer,
                                        int32_t tag, const roundel_options* options);
ROUNDEL_API roundel_status roundel_send_async(roundel_context* context, const roundel_tensor* input,
                                              int32_t peer, int32_t tag, const roundel_options* options,
                                              roundel_request** request);

/* `peer` may be ROUNDEL_ANY_SOURCE. `source` may be NULL; it gets the sender's rank, and is in use until the
 * operation has finished. */
ROUNDEL_API roundel_status roundel_recv(roundel_context* context, const roundel_tensor* output, int32_t peer,
                                        int32_t tag, int32_t* source, const roundel_options* options);
ROUNDEL_API roundel_status roundel_recv_async(roundel_context* context, const roundel_tensor* output,
                                              int32_t peer, int32_t tag, int32_t* source,
                                              const roundel_options* options, roundel_request** request);

/* ---- Timeline ----
 *
 * A trace of rank 0's operations, for Perfetto. Other ranks only remember these calls, and go on with the
 * file if they become rank 0.
 */

/* Another path switches files; the current one again changes only `mark_cycles`. */
ROUNDEL_API roundel_status roundel_timeline_start(roundel_context* context, const char* path,
                                                  int32_t mark_cycles);
ROUNDEL_API roundel_status roundel_timeline_stop(roundel_context* context);

/* ---- Stacks ---- */

/* For a language binding: the launcher shows what `describe` gives when this process hangs, and in `roundel
 * status
 * --stacks`. A thread of the library calls it, also before roundel_init. It has half a second, and its text
 * must stay as it is until its next call. */
typedef const char* (*roundel_describe_stacks)(void* user);
ROUNDEL_API roundel_status roundel_provide_stacks(roundel_describe_stacks describe, void* user);

/* ---- IDs ----
 *
 * A few opaque bytes, such as an NCCL unique ID, relayed by the agents. A key lives as long as the context,
 * and keeps the first value that any rank publishes under it.
 */

enum { ROUNDEL_MAX_ID_KEY_BYTES = 200, ROUNDEL_MAX_ID_BYTES = 4096 };

ROUNDEL_API roundel_status roundel_id_publish(roundel_context* context, const char* key, const void* value,
                                              size_t bytes);

/* Waits until the key is published. `*bytes` is the room at `value` before, and the ID's length after. */
ROUNDEL_API roundel_status roundel_id_fetch(roundel_context* context, const char* key, void* value,
                                            size_t* bytes);

#ifdef __cplusplus
}
#endif

#endif /* ROUNDEL_ROUNDEL_H_ */
