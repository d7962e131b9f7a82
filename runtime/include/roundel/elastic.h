/* Elastic training: state that survives the loss of workers. The rules at the top of roundel.h hold here too,
 * except that a state belongs to one thread at a time.
 *
 *   roundel_training_begin();
 *   status = roundel_state_sync(state);
 *   for (;;) {
 *     if (status == ROUNDEL_OK) status = train(state);  // Calls roundel_state_commit, and returns any error.
 *     const int lost = status == ROUNDEL_ABORTED && roundel_is_elastic(context);
 *     if (!lost && status != ROUNDEL_HOSTS_CHANGED) break;
 *     if ((status = roundel_state_recover(state)) != ROUNDEL_OK) break;
 *   }
 *   roundel_training_end(status == ROUNDEL_OK);
 */
#ifndef ROUNDEL_ELASTIC_H_
#define ROUNDEL_ELASTIC_H_

#include <roundel/roundel.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Generations ---- */

/* Whether the job goes on when a worker is lost. */
ROUNDEL_API int32_t roundel_is_elastic(const roundel_context* context);

/* A worker that starts while the job is running gets a planned rank and size from roundel_init at once. It is
 * admitted in its state's sync, and runs earlier collectives alone; in a job with no state, it is admitted in
 * the first. This tells whether its rank or size then turned out otherwise. */
ROUNDEL_API int32_t roundel_was_misplaced(const roundel_context* context);

/* Leaves this generation, as roundel_shutdown would, and returns in the next with the same context. Ranks and
 * sizes may have changed, but the local rank has not. A process set keeps its id if all its members are still
 * there. Otherwise it is removed: one from roundel_init until newcomers have taken their places. It must not
 * overlap other calls on the context. ROUNDEL_DISMISSED means that the worker should exit with 0.
 * roundel_state_recover calls this; it is for programs that keep their own state. */
ROUNDEL_API roundel_status roundel_rejoin(roundel_context* context);

/* ---- The end of training ---- */

/* Once a worker has called the first, a status of 0 no longer proves that it has finished: a script may wrap
 * it, or a signal's handler may have exited. It must say so with the second. If it calls exit() before that,
 * it has finished if the status is 0 and no handler is running. */
ROUNDEL_API roundel_status roundel_training_begin(void);
ROUNDEL_API roundel_status roundel_training_end(int32_t has_finished);

/* ---- State ---- */

/* All that is equal on every rank and must not be lost. A context has one at a time, and must outlive it. */
typedef struct roundel_state roundel_state;

ROUNDEL_API roundel_status roundel_state_create(roundel_context* context, roundel_state** state);
/* With a checkpoint folder, rank 0 first writes the newest commit there. NULL is allowed. */
ROUNDEL_API void roundel_state_free(roundel_state* state);

/* The tensor's memory is in use until the state is freed or the name is tracked anew. On a GPU it is read and
 * written on the tensor's stream. */
ROUNDEL_API roundel_status roundel_state_track(roundel_state* state, const char* name,
                                               const roundel_tensor* tensor);

/* Later commits leave it out. If an earlier one that has it comes back, it counts as missing. */
ROUNDEL_API roundel_status roundel_state_forget(roundel_state* state, const char* name);

/* Anything that can be turned into bytes, of any length. Both return 0 for success, and must not call the
 * library. */
typedef struct roundel_object {
  size_t struct_size;
  /* What it points to must stay as it is until the call that asked has returned. */
  int32_t (*save)(void* user, const void** data, size_t* bytes);
  int32_t (*load)(void* user, const void* data, size_t bytes);
  void* user;
} roundel_object;
#define ROUNDEL_OBJECT_INIT \
  { sizeof(roundel_object), NULL, NULL, NULL }

ROUNDEL_API roundel_status roundel_state_track_object(roundel_state* state, const char* name,
                                                      const roundel_object* object);

/* For a tensor that arrives before this worker has made it, such as an optimizer's. `tensor` has its shape,
 * type and kind of device. Set its data, and for a GPU its index and stream, and return 0. It is then
 * tracked. */
typedef int32_t (*roundel_provide)(void* user, const char* name, roundel_tensor* tensor);
ROUNDEL_API roundel_status roundel_state_on_missing(roundel_state* state, roundel_provide provide,
                                                    void* user);

/* Collective. Gives every rank the state of rank 0, and commits it. If rank 0 has no commit yet, it first
 * loads the newest checkpoint, if there is one. */
ROUNDEL_API roundel_status roundel_state_sync(roundel_state* state);

/* Collective. Waits for the tracked tensors' streams, agrees with all ranks that the step is done, and saves.
 * Wait for the step's operations first. ROUNDEL_HOSTS_CHANGED comes on all ranks at the same call, after the
 * save: call roundel_state_recover before changing the state again.
 *
 * If only some ranks cannot save, or in a sync cannot take the state, they get their own error. In an elastic
 * job they must then exit, and the others get ROUNDEL_ABORTED. In a static one they get ROUNDEL_MISMATCH. */
ROUNDEL_API roundel_status roundel_state_commit(roundel_state* state);

/* With ROUNDEL_COMPLETE_AT_LAUNCH, a commit returns once the copies of GPU tensors are on their streams. The
 * tensors may then be written or freed only in the order of those. Otherwise it waits for the copies. */
ROUNDEL_API roundel_status roundel_state_set_completion(roundel_state* state, roundel_completion completion);

/* For the steps between commits. It saves only if it returns ROUNDEL_HOSTS_CHANGED. */
ROUNDEL_API roundel_status roundel_state_check(roundel_state* state);

/* Puts this rank's newest commit back. */
ROUNDEL_API roundel_status roundel_state_restore(roundel_state* state);

/* After ROUNDEL_ABORTED or ROUNDEL_HOSTS_CHANGED: rejoins, and gives every rank the newest commit that any of
 * them holds, as rank 0 has it. It starts over if more workers are lost meanwhile, so whatever error it
 * returns is final. */
ROUNDEL_API roundel_status roundel_state_recover(roundel_state* state);

/* The number of the newest commit. The first sync of a fresh job makes commit 0. */
ROUNDEL_API uint64_t roundel_state_sequence(const roundel_state* state);

/* Whether the last sync or recovery has followed a change of the workers, so that what depends on the size is
 * due. It is equal on all ranks, newcomers included. */
ROUNDEL_API int32_t roundel_state_needs_reset(const roundel_state* state);

/* ---- Shards, and state of each rank's own ---- */

/* A partitioned state also has entries that differ between ranks. Each commit copies a rank's part to another
 * host. Survivors keep their ranks while the size stays, and a newcomer takes the lost one.
 *
 *   for (;;) {
 *     if ((status = roundel_state_join(state)) != ROUNDEL_OK) break;
 *     track(state);  // What this rank has at this size.
 *     if ((status = roundel_state_sync(state)) == ROUNDEL_OK) status = train(state);
 *     const int lost = status == ROUNDEL_ABORTED && roundel_is_elastic(context);
 *     if (!lost && status != ROUNDEL_HOSTS_CHANGED) break;
 *   }
 */

/* Makes the state a partitioned one, and returns once this worker's rank and the size are known: a newcomer
 * is admitted, and after ROUNDEL_ABORTED or ROUNDEL_HOSTS_CHANGED the worker rejoins. From its return until
 * the sync, the program may change, free or track anew whatever it has tracked. Any error is final.
 *
 * The next roundel_state_sync gives every rank its share of the newest commit. If a part is lost with its
 * copy, that is the newest checkpoint. With neither, rank 0's replicated entries go to all, and the rest stay
 * as they are. */
ROUNDEL_API roundel_status roundel_state_join(roundel_state* state);

/* `tensor` is the block at `offset` in a tensor of the shape `whole`; both have its number of dimensions. The
 * ranks' blocks must tile the whole. They may be empty, and several ranks may have the same one. */
ROUNDEL_API roundel_status roundel_state_track_shard(roundel_state* state, const char* name,
                                                     const roundel_tensor* tensor, const int64_t* whole,
                                                     const int64_t* offset);

/* These go to whoever takes the rank. */
ROUNDEL_API roundel_status roundel_state_track_per_rank(roundel_state* state, const char* name,
                                                        const roundel_tensor* tensor);
ROUNDEL_API roundel_status roundel_state_track_per_rank_object(roundel_state* state, const char* name,
                                                               const roundel_object* object);

/* Whether the commit that the last sync has loaded had nothing for this rank, as after growth. The rank has
 * then got another's entries. Seed its random generators anew between roundel_state_load_tensors and the
 * sync, which commits them as its own. */
ROUNDEL_API int32_t roundel_state_is_new_rank(const roundel_state* state);

/* The first two steps of that sync, for a program that learns from its objects which tensors to track. Both
 * are collective. The sync does those that have not been done, and commits what is tracked by then. */
ROUNDEL_API roundel_status roundel_state_load_objects(roundel_state* state);
ROUNDEL_API roundel_status roundel_state_load_tensors(roundel_state* state);

/* ---- Commits that copy nothing large ---- */

/* For a partitioned state, in place of roundel_state_commit: the step's changes go between these two.
 *
 * The first votes. No operation may be submitted until the second, so only this worker's own death can keep
 * the changes from being made. The replicated tensors are then the commit themselves. They must keep their
 * memory and contents until the next update begins, or until a commit, a join or roundel_state_detach.
 *
 * A state with shards needs copies, so there the first does nothing and the second commits. The same holds
 * after a detach, and from the step after one that has changed a per-rank entry between the two. If the
 * worker is lost before that step's end, so is that one change.
 *
 * The second may return ROUNDEL_HOSTS_CHANGED. Give it 0 if the changes could not all be made: unless the
 * state is copied, the worker then leaves the job, and must exit. */
ROUNDEL_API roundel_status roundel_state_begin_update(roundel_state* state);
ROUNDEL_API roundel_status roundel_state_end_update(roundel_state* state, int32_t is_complete);

/* For a program that changes replicated tensors outside an update. Before that, give it 1, and it copies the
 * commit. Afterwards, give it 0, and this worker no longer holds them. */
ROUNDEL_API roundel_status roundel_state_detach(roundel_state* state, int32_t is_intact);

/* Whether the newest commit is the tracked tensors themselves. */
ROUNDEL_API int32_t roundel_state_is_in_place(const roundel_state* state);

/* ---- Checkpoints ---- */

/* Reads a checkpoint file, or the newest whole one of a folder, with no job. `provide` is called for each
 * entry, and sets its data to memory on the host. An object comes as a tensor of bytes. */
ROUNDEL_API roundel_status roundel_checkpoint_read(const char* path, roundel_provide provide, void* user);

/* ---- Samples ---- */

/* A position in the data. Track `epoch` and `dealt` in the state, and the committed steps hold each sample
 * once per epoch, however the job's size changes. */
typedef struct roundel_sampler {
  size_t struct_size;
  uint64_t samples;
  uint64_t seed;
  uint64_t epoch;
  uint64_t dealt;    /* In this epoch, to all ranks together. */
  uint64_t shuffles; /* 0 deals in order. Otherwise each epoch has an order of its own, the same in every
                        release. */
} roundel_sampler;
#define ROUNDEL_SAMPLER_INIT \
  { sizeof(roundel_sampler), 0, 0, 0, 0, 1 }

/* Deals the next `batch` samples among all ranks, and writes this rank's. `*count` is the room at `samples`
 * before, and their number after: batch / size, or one more. There is no padding, so an epoch's last batch
 * may be short, and a share empty. */
ROUNDEL_API roundel_status roundel_sampler_deal(const roundel_context* context, roundel_sampler* sampler,
                                                size_t batch, uint64_t* samples, size_t* count);

#ifdef __cplusplus
}
#endif

#endif /* ROUNDEL_ELASTIC_H_ */
