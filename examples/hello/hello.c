/* Sums 1, 2, ... over the ranks, through the C API. */
#include <roundel/roundel.h>

#include <stdio.h>

static roundel_status sum_over_ranks(roundel_context* job) {
  int32_t value = roundel_rank(job) + 1;

  roundel_tensor tensor = ROUNDEL_TENSOR_INIT;
  tensor.data = &value;
  tensor.dtype = ROUNDEL_INT32;
  roundel_reduce_options options = ROUNDEL_REDUCE_OPTIONS_INIT;
  options.op = ROUNDEL_SUM;

  const roundel_status status = roundel_allreduce(job, &tensor, &tensor, &options);
  if (status == ROUNDEL_OK) printf("rank %d of %d: sum %d\n", roundel_rank(job), roundel_size(job), value);
  return status;
}

int main(void) {
  roundel_context* job = NULL;
  roundel_status status = roundel_init(NULL, &job);
  if (status == ROUNDEL_OK) status = sum_over_ranks(job);
  if (status != ROUNDEL_OK) fprintf(stderr, "hello_c: %s\n", roundel_last_error());
  roundel_shutdown(job);
  return status == ROUNDEL_OK ? 0 : 1;
}
