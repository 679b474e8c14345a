/*
 * shmccl: collectives for the ranks of one machine.
 *
 * Every rank of a communicator makes the same collective calls in the same order. With SHMCCL_HOST the
 * buffers are host memory and a call returns when it is done. With a CUDA stream they are any memory that the
 * GPU can address, and the work is ordered on that stream. Host calls and stream calls are ordered
 * independently: one thread at a time may make host collectives on a communicator, and one thread at a time
 * its stream calls.
 *
 * A call that fails returns a status, and shmccl_last_error() has the full message. SHMCCL_ERR_ARGUMENT and
 * SHMCCL_ERR_UNSUPPORTED leave the communicator as it was. After a failure that involves peers, outputs are
 * undefined and the communicator stays failed on all ranks. Work behind a failed stream call still runs,
 * unless SHMCCL_ON_FAILURE is stop: then its stream is held, and the process ends within ten seconds unless
 * the communicator is aborted or destroyed.
 */
#ifndef SHMCCL_SHMCCL_H
#define SHMCCL_SHMCCL_H

#include <stddef.h>

#define SHMCCL_VERSION_MAJOR 0
#define SHMCCL_VERSION_MINOR 2
#define SHMCCL_VERSION_PATCH 0

#define SHMCCL_MAX_RANKS 64
#define SHMCCL_MAX_GPU_RANKS 16

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shmccl_comm shmccl_comm;
typedef struct shmccl_config shmccl_config;
typedef struct shmccl_request shmccl_request;

typedef struct CUstream_st *shmccl_stream; /* a cudaStream_t */
#define SHMCCL_HOST ((shmccl_stream)-1)

typedef enum shmccl_status {
    SHMCCL_OK = 0,
    SHMCCL_ERR_ARGUMENT = 1,    /* a bad argument or setting */
    SHMCCL_ERR_MISMATCH = 2,    /* the ranks disagree on a call, a setting or their version */
    SHMCCL_ERR_PEER_LOST = 3,   /* a rank that was needed died or left */
    SHMCCL_ERR_TIMEOUT = 4,     /* no progress for SHMCCL_TIMEOUT seconds */
    SHMCCL_ERR_ABORTED = 5,     /* a rank called shmccl_comm_abort */
    SHMCCL_ERR_UNSUPPORTED = 6, /* not possible in this build, on this machine or in this mode */
    SHMCCL_ERR_SYSTEM = 7,      /* out of memory, or a system call failed */
    SHMCCL_ERR_CUDA = 8,
} shmccl_status;

typedef enum shmccl_dtype {
    SHMCCL_INT8 = 0,
    SHMCCL_UINT8 = 1,
    SHMCCL_INT16 = 2,
    SHMCCL_INT32 = 3,
    SHMCCL_UINT32 = 4,
    SHMCCL_INT64 = 5,
    SHMCCL_UINT64 = 6,
    SHMCCL_FLOAT16 = 7,
    SHMCCL_BFLOAT16 = 8,
    SHMCCL_FLOAT32 = 9,
    SHMCCL_FLOAT64 = 10,
    SHMCCL_BOOL = 11, /* one byte; any value but 0 is true, and results are 0 or 1 */
    /* OCP's 8-bit floats. A result that is too large, or infinite, saturates to 448 or to 57344. */
    SHMCCL_FLOAT8_E4M3 = 12,
    SHMCCL_FLOAT8_E5M2 = 13,
} shmccl_dtype;

typedef enum shmccl_op {
    SHMCCL_SUM = 0,  /* integers wrap; 8- and 16-bit floats are summed in float32, rounded once; OR on bool */
    SHMCCL_PROD = 1, /* AND on bool */
    SHMCCL_MIN = 2,  /* NaN if any rank has one */
    SHMCCL_MAX = 3,
    SHMCCL_AVG = 4,  /* the sum, divided before it is rounded; integers truncate toward zero; not for bool */
    SHMCCL_BAND = 5, /* the bitwise operations are for integers and bool */
    SHMCCL_BOR = 6,
    SHMCCL_BXOR = 7,
    SHMCCL_OP_LIMIT = 0x7fffffff, /* no operation: keeps the type wide enough for created ones */
} shmccl_op;

/* ---- Names and errors ---- */

const char *shmccl_version(void);
const char *shmccl_last_error(void); /* this thread's last failure, in full */
const char *shmccl_status_name(shmccl_status status);
const char *shmccl_dtype_name(shmccl_dtype dtype); /* "float32"; NULL if there is no such type */
const char *shmccl_op_name(shmccl_op op);          /* "sum"; NULL unless it is a built-in operation */
size_t shmccl_dtype_size(shmccl_dtype dtype);      /* 0 if there is no such type */

/* ---- Settings ---- */

/*
 * A setting's value comes from the config, else from its variable, else from its default. Names are those of
 * the variables, in any case and with or without the prefix: "timeout" is SHMCCL_TIMEOUT.
 */
shmccl_status shmccl_config_create(shmccl_config **config);
shmccl_status shmccl_config_copy(const shmccl_config *original,
                                 shmccl_config **config); /* NULL copies as empty */
shmccl_status shmccl_config_set(shmccl_config *config, const char *name, const char *value);
/* Replaces the default only, so that the user's variable still wins. */
shmccl_status shmccl_config_set_default(shmccl_config *config, const char *name, const char *value);
void shmccl_config_destroy(shmccl_config *config);

/* ---- Communicators ---- */

/* Joins the other ranks that give the same job name. Ranks are processes or threads of one user. */
shmccl_status shmccl_comm_init(const char *job, int rank, int size, const shmccl_config *config,
                               shmccl_comm **comm);
/* The same, from the launcher's variables. Without a launcher this process is a world of one. */
shmccl_status shmccl_comm_init_env(const shmccl_config *config, shmccl_comm **comm);
/* Makes all `size` ranks at once, for one process. Rank r is attached to devices[r], unless that is NULL. */
shmccl_status shmccl_comm_init_all(int size, const int *devices, const shmccl_config *config,
                                   shmccl_comm **comms);

#define SHMCCL_NO_COLOR (-1)
/*
 * Collective. Ranks of one color get a new communicator, ordered by key and then by their old rank; one that
 * gives SHMCCL_NO_COLOR gets NULL. It has no device, and the parent's settings unless `config` is given. A
 * timeout from shmccl_comm_set_timeout is inherited unless `config` has one. A lack of memory or threads
 * fails only the split, on the ranks of that color.
 */
shmccl_status shmccl_comm_split(shmccl_comm *comm, int color, int key, const shmccl_config *config,
                                shmccl_comm **subgroup);

/* Collective; before any stream call. Several ranks may share a device. */
shmccl_status shmccl_comm_attach_device(shmccl_comm *comm, int device);

int shmccl_comm_rank(const shmccl_comm *comm);   /* -1 for NULL */
int shmccl_comm_size(const shmccl_comm *comm);   /* 0 for NULL */
int shmccl_comm_device(const shmccl_comm *comm); /* -1 if none is attached */
/* The GPU memory that it has allocated on that device; 0 if none is attached. */
size_t shmccl_comm_device_bytes(const shmccl_comm *comm);
/* Its value of the setting "wire", such as "exact" or "int8". NULL for NULL. */
const char *shmccl_comm_wire(const shmccl_comm *comm);

/* Waits for the stream, unless a failure holds it. GPU results are valid only if this returns SHMCCL_OK. */
shmccl_status shmccl_comm_synchronize(shmccl_comm *comm, shmccl_stream stream);
/* Tells from any thread, without waiting, whether this rank's stream calls so far have all ended. */
shmccl_status shmccl_comm_query(shmccl_comm *comm, int *is_idle);
shmccl_status shmccl_comm_status(const shmccl_comm *comm); /* any thread; waits for no peer */
void shmccl_comm_abort(shmccl_comm *comm);                 /* any thread; ends all ranks' waits */
/* Not collective. Waits for this rank's stream calls, and frees the communicator. */
void shmccl_comm_destroy(shmccl_comm *comm);

/* How long this rank's waits may see no progress. Any thread may change it, also for waits under way. */
shmccl_status shmccl_comm_set_timeout(shmccl_comm *comm, double seconds);
double shmccl_comm_timeout(const shmccl_comm *comm); /* 0 for NULL */

/*
 * Async-signal-safe. Each wait of this process that is stuck now, and stays so for a moment more, fails its
 * communicator with SHMCCL_ERR_ABORTED. Later waits are not affected.
 */
void shmccl_interrupt(void);

/* The number of GPUs that this process can use: 0 without a driver, or in a build without CUDA. */
int shmccl_device_count(void);

/* ---- Collectives ---- */

/*
 * Counts are in elements, and buffers need only their element's alignment. `send` and `recv` must not overlap
 * except in the in-place form given with each call. A buffer that a rank does not use may be NULL.
 */

/* In place: send == recv. */
shmccl_status shmccl_all_reduce(const void *send, void *recv, size_t count, shmccl_dtype dtype, shmccl_op op,
                                shmccl_comm *comm, shmccl_stream stream);
/* Only the root uses `send`. In place: send == recv. */
shmccl_status shmccl_broadcast(const void *send, void *recv, size_t count, shmccl_dtype dtype, int root,
                               shmccl_comm *comm, shmccl_stream stream);
/* Only the root uses `recv`. In place: send == recv. */
shmccl_status shmccl_reduce(const void *send, void *recv, size_t count, shmccl_dtype dtype, shmccl_op op,
                            int root, shmccl_comm *comm, shmccl_stream stream);
/* `recv` takes `count` elements from each rank. In place: send == recv + rank * count. */
shmccl_status shmccl_all_gather(const void *send, void *recv, size_t count, shmccl_dtype dtype,
                                shmccl_comm *comm, shmccl_stream stream);
/* `send` has `count` elements for each rank. In place: recv == send + rank * count. */
shmccl_status shmccl_reduce_scatter(const void *send, void *recv, size_t count, shmccl_dtype dtype,
                                    shmccl_op op, shmccl_comm *comm, shmccl_stream stream);
/* The root's `recv` takes `count` elements from each rank. In place: send == recv + root * count. */
shmccl_status shmccl_gather(const void *send, void *recv, size_t count, shmccl_dtype dtype, int root,
                            shmccl_comm *comm, shmccl_stream stream);
/* The root's `send` has `count` elements for each rank. In place: recv == send + root * count. */
shmccl_status shmccl_scatter(const void *send, void *recv, size_t count, shmccl_dtype dtype, int root,
                             shmccl_comm *comm, shmccl_stream stream);
/* Both buffers have `count` elements for each rank. In place: send == recv. */
shmccl_status shmccl_all_to_all(const void *send, void *recv, size_t count, shmccl_dtype dtype,
                                shmccl_comm *comm, shmccl_stream stream);

/*
 * Uneven forms. Each array has one entry per rank, in elements, and is read before the call returns. NULL
 * offsets mean that the shards lie back to back in rank order.
 */

/* All ranks give the same counts. In place: send == recv + offsets[rank]. */
shmccl_status shmccl_all_gather_v(const void *send, void *recv, const size_t *counts, const size_t *offsets,
                                  shmccl_dtype dtype, shmccl_comm *comm, shmccl_stream stream);
/* All ranks give the same counts. In place: recv == send + offsets[rank]. */
shmccl_status shmccl_reduce_scatter_v(const void *send, void *recv, const size_t *counts,
                                      const size_t *offsets, shmccl_dtype dtype, shmccl_op op,
                                      shmccl_comm *comm, shmccl_stream stream);
/* Rank a's send_counts[b] equals rank b's recv_counts[a]. In place: the same address for each shard. */
shmccl_status shmccl_all_to_all_v(const void *send, const size_t *send_counts, const size_t *send_offsets,
                                  void *recv, const size_t *recv_counts, const size_t *recv_offsets,
                                  shmccl_dtype dtype, shmccl_comm *comm, shmccl_stream stream);

shmccl_status shmccl_barrier(shmccl_comm *comm); /* on the host; flushes no stream */
/* Fails with SHMCCL_ERR_MISMATCH, and both names, if ranks arrive under different names. */
shmccl_status shmccl_barrier_named(shmccl_comm *comm, const char *name);

/*
 * Makes an operation for `comm`: the sum of the inputs, each times its own rank's factor. `factor` points to
 * one `factor_dtype` in host memory. Floating-point data is scaled in float32 (float64 in float64) and
 * rounded once; integers need a whole factor, and wrap. It may be destroyed as soon as a call has returned.
 */
shmccl_status shmccl_op_create_scaled_sum(const void *factor, shmccl_dtype factor_dtype, shmccl_comm *comm,
                                          shmccl_op *op);
/*
 * The same, but the GPU reads `factor` whenever a call with this operation runs, so earlier work on the
 * stream may compute it. It serves stream calls on data of `factor_dtype`, and must not lie in their output.
 */
shmccl_status shmccl_op_create_device_scaled_sum(const void *factor, shmccl_dtype factor_dtype,
                                                 shmccl_comm *comm, shmccl_op *op);
shmccl_status shmccl_op_destroy(shmccl_op op, shmccl_comm *comm);

/* ---- Send and receive ---- */

/*
 * A receive takes the oldest send from `peer` that has not been taken, which must have the same count and
 * type. `peer` may be this rank itself, with both calls in one group. A send may wait for its receive, so
 * ranks that send to each other make their calls in a group. Any thread may send and receive host buffers, at
 * any time and beside collectives. On a stream these are stream calls, and match only stream calls.
 */
shmccl_status shmccl_send(const void *send, size_t count, shmccl_dtype dtype, int peer, shmccl_comm *comm,
                          shmccl_stream stream);
shmccl_status shmccl_recv(void *recv, size_t count, shmccl_dtype dtype, int peer, shmccl_comm *comm,
                          shmccl_stream stream);

/*
 * For host buffers, without waiting: the message moves in the background, and the buffer is the library's
 * until the request has ended. Only calls with the same tag match, and no tag blocks another. The blocking
 * calls have tag 0. A request made in a group starts at the end of the group.
 */
shmccl_status shmccl_isend(const void *send, size_t count, shmccl_dtype dtype, int peer, int tag,
                           shmccl_comm *comm, shmccl_request **request);
shmccl_status shmccl_irecv(void *recv, size_t count, shmccl_dtype dtype, int peer, int tag, shmccl_comm *comm,
                           shmccl_request **request);
/* Returns how the request ended, and frees it. Call it once for each, even after its communicator is gone. */
shmccl_status shmccl_request_wait(shmccl_request *request);
/* Neither waits nor frees. Sets `has_ended` to 1 or 0, and with 1 returns what shmccl_request_wait will. */
shmccl_status shmccl_request_test(shmccl_request *request, int *has_ended);

/* A blocking receive of host memory from whichever other rank sends under `tag` first, which `peer` gets. */
shmccl_status shmccl_recv_any(void *recv, size_t count, shmccl_dtype dtype, int tag, shmccl_comm *comm,
                              int *peer);

/* ---- Host calls in the background ---- */

/*
 * A worker runs jobs one at a time, in the order in which any threads gave them: it is to a communicator's
 * host collectives what a stream is to those on a GPU. A job must not call its own worker.
 */
typedef struct shmccl_worker shmccl_worker;
typedef void shmccl_job(void *argument);

shmccl_status shmccl_worker_create(shmccl_worker **worker);
/* Returns when the job has run. With none ahead of it, it runs on this thread, and wakes no other. */
shmccl_status shmccl_worker_run(shmccl_worker *worker, shmccl_job *run, void *argument);
/*
 * Returns at once. `then`, unless it is NULL, is called after `run`, and may give the worker more jobs. These
 * run at once, and the queued ones wait until it returns, so the order does not depend on timing. If it gives
 * none for ten seconds while another thread waits in run or drain, that thread goes on, and the callback's
 * later jobs are refused with SHMCCL_ERR_TIMEOUT.
 */
shmccl_status shmccl_worker_post(shmccl_worker *worker, shmccl_job *run, shmccl_job *then, void *argument);
/* Returns when all jobs given so far have run. A `then` that calls it can give no job afterwards. */
shmccl_status shmccl_worker_drain(shmccl_worker *worker);
/* Waits for the jobs that were posted. */
void shmccl_worker_destroy(shmccl_worker *worker);

/* ---- Groups ---- */

/*
 * Between these two calls a thread's collectives, sends and receives are only checked and recorded. The
 * outermost shmccl_group_end runs them together, and returns the first failure. So one thread can drive
 * several ranks, and an exchange cannot deadlock. The collectives of one communicator keep their order.
 */
shmccl_status shmccl_group_start(void);
shmccl_status shmccl_group_end(void);

#ifdef __cplusplus
}
#endif

#endif
