/* Roundel's C API: collective operations between the workers of a job.
 *
 * Compatibility. Handles are opaque. Every struct begins with `struct_size`, and grows only at its end; start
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
  /* A peer died or left. Every later operation on this context fails in the same way. */
  ROUNDEL_ABORTED = 3,
  /* Valid, but this build cannot do it. */
  ROUNDEL_UNSUPPORTED = 4,
  /* The operating system refused something, such as memory. */
  ROUNDEL_SYSTEM_ERROR = 5,
  /* A bug in Roundel. */
  ROUNDEL_INTERNAL_ERROR = 6,
  /* From roundel_wait only: the time ran out, and the operation goes on. */
  ROUNDEL_PENDING = 7
};

/* Why the calling thread's last failed call failed. Valid until its next failed call. */
ROUNDEL_API const char* roundel_last_error(void);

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
  ROUNDEL_BOOL = 12
};

typedef int32_t roundel_device_type;
enum { ROUNDEL_CPU = 0, ROUNDEL_CUDA = 1 };

enum { ROUNDEL_MAX_DIMENSIONS = 64, ROUNDEL_MAX_NAME_BYTES = 4096 };

/* A view of contiguous, row-major memory. The struct and its shape are read during the call; `data` is in use
 * until the operation has finished. */
typedef struct roundel_tensor {
  size_t struct_size;
  void* data; /* Aligned to the element's size. May be NULL when there are no elements. */
  const int64_t* shape;
  int32_t ndim; /* 0 for a scalar. */
  roundel_dtype dtype;
  roundel_device_type device_type;
  int32_t device_index;
  void* stream; /* The stream that produces the data. Ignored on the CPU. */
} roundel_tensor;
#define ROUNDEL_TENSOR_INIT \
  { sizeof(roundel_tensor), NULL, NULL, 0, ROUNDEL_FLOAT32, ROUNDEL_CPU, 0, NULL }

/* ---- Joining a job ---- */

/* This worker's place in the job. A process started by the launcher has one at a time. */
typedef struct roundel_context roundel_context;

typedef struct roundel_init_options {
  size_t struct_size;
  /* Most bytes of tensors that travel as one; 0 turns fusion off. Negative: HOROVOD_FUSION_THRESHOLD, or
   * 128 MiB. The smallest value of all ranks applies. */
  int64_t fusion_threshold_bytes;
} roundel_init_options;
#define ROUNDEL_INIT_OPTIONS_INIT \
  { sizeof(roundel_init_options), -1 }

/* Returns once every worker of the job has called it. With no launcher, the process is a world of one.
 * `options` may be NULL, here and in every other call. */
ROUNDEL_API roundel_status roundel_init(const roundel_init_options* options, roundel_context** context);

/* Leaves the job and frees the context. Unfinished operations fail with ROUNDEL_ABORTED, on this rank and on
 * those that wait for it. roundel_init may follow. NULL is allowed. */
ROUNDEL_API void roundel_shutdown(roundel_context* context);

/* Makes every unfinished and later operation fail with ROUNDEL_ABORTED and this reason, on all ranks. */
ROUNDEL_API void roundel_abort(roundel_context* context, const char* reason);

/* Each returns -1 for NULL. The local pair counts the workers of this host; the cross pair counts the hosts
 * that have a worker of this local rank. */
ROUNDEL_API int32_t roundel_rank(const roundel_context* context);
ROUNDEL_API int32_t roundel_size(const roundel_context* context);
ROUNDEL_API int32_t roundel_local_rank(const roundel_context* context);
ROUNDEL_API int32_t roundel_local_size(const roundel_context* context);
ROUNDEL_API int32_t roundel_cross_rank(const roundel_context* context);
ROUNDEL_API int32_t roundel_cross_size(const roundel_context* context);

/* ---- Operations ----
 *
 * Operations match across ranks by name, so ranks may submit them in any order. A name is free again once its
 * operation has finished. Unnamed operations are numbered, and must come in the same order on every rank.
 * The output of a failed operation is undefined.
 */

/* An operation under way. Free it with roundel_request_free. */
typedef struct roundel_request roundel_request;

/* Waits for up to `timeout_ms` (0 polls, negative waits for good), and returns the operation's status or
 * ROUNDEL_PENDING. May be repeated, also after roundel_shutdown. */
ROUNDEL_API roundel_status roundel_wait(roundel_request* request, int64_t timeout_ms);

/* Waits for the operation, so that its tensors are no longer in use, and frees the request. NULL is allowed.
 */
ROUNDEL_API void roundel_request_free(roundel_request* request);

typedef int32_t roundel_reduce_op;
enum {
  ROUNDEL_AVERAGE = 0,
  ROUNDEL_SUM = 1,
  ROUNDEL_ADASUM = 2,
  ROUNDEL_MIN = 3,
  ROUNDEL_MAX = 4,
  ROUNDEL_PRODUCT = 5
};

typedef struct roundel_reduce_options {
  size_t struct_size;
  const char* name;    /* NULL or "" for none. */
  int32_t process_set; /* 0 is the set of all ranks. */
  roundel_reduce_op op;
  double prescale;
  double postscale;
} roundel_reduce_options;
#define ROUNDEL_REDUCE_OPTIONS_INIT \
  { sizeof(roundel_reduce_options), NULL, 0, ROUNDEL_AVERAGE, 1.0, 1.0 }

/* For operations that reduce nothing. */
typedef struct roundel_options {
  size_t struct_size;
  const char* name;
  int32_t process_set;
  int32_t reserved; /* 0. Fills the padding, so that a later field changes struct_size. */
} roundel_options;
#define ROUNDEL_OPTIONS_INIT \
  { sizeof(roundel_options), NULL, 0, 0 }

/* output = postscale * reduce(prescale * input), with the same bits on every rank. `output` has the type and
 * shape of `input`, and is either the same memory or apart from it. */
ROUNDEL_API roundel_status roundel_allreduce(roundel_context* context, const roundel_tensor* input,
                                             const roundel_tensor* output,
                                             const roundel_reduce_options* options);
ROUNDEL_API roundel_status roundel_allreduce_async(roundel_context* context, const roundel_tensor* input,
                                                   const roundel_tensor* output,
                                                   const roundel_reduce_options* options,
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
