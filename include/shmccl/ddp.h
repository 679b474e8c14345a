/*
 * Data-parallel training on one machine: every rank holds the same model, works on its own rows, and gets the
 * average of all ranks' gradients.
 *
 *     shmccl_ddp_init(SHMCCL_DDP_CPU, NULL, &ddp);
 *     shmccl_ddp_model_create(ddp, SHMCCL_HOST, &model);
 *     shmccl_ddp_add_parameter(model, "weights", weights, count, SHMCCL_FLOAT32, &index);
 *     shmccl_ddp_wrap(model);
 *     for (each step) {
 *         ... write the gradient to shmccl_ddp_gradient(model, index) ...
 *         shmccl_ddp_mark_ready(model, index);
 *         shmccl_ddp_finish(model);
 *         ... update the weights ...
 *     }
 *
 * All ranks make the calls marked "collective", in the same order. One thread at a time may use a handle.
 * After a failure shmccl_last_error() has the full message. A world of one sends nothing and never waits.
 *
 * Calls that need their own collectives' results give SHMCCL_ERR_UNSUPPORTED after shmccl_group_start, and
 * change nothing: init, on_primary, broadcast, wrap, set_weight and finish, and on a GPU also mark_ready and
 * the broadcasts of a model.
 */
#ifndef SHMCCL_DDP_H
#define SHMCCL_DDP_H

#include <shmccl/shmccl.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shmccl_ddp shmccl_ddp;
typedef struct shmccl_ddp_model shmccl_ddp_model;
typedef struct shmccl_ddp_epoch shmccl_ddp_epoch;

/* ---- The job ---- */

typedef enum shmccl_ddp_backend {
    SHMCCL_DDP_AUTO = 0, /* a GPU if there is one, else the CPU */
    SHMCCL_DDP_CPU = 1,  /* never calls CUDA */
    SHMCCL_DDP_GPU = 2,  /* SHMCCL_ERR_UNSUPPORTED if there is none */
} shmccl_ddp_backend;

/*
 * Collective. Joins the ranks that the launcher started; without one this process is a world of one. The GPU
 * is LOCAL_RANK modulo the number of GPUs. The timeout defaults to two hours. `config` may be NULL.
 */
shmccl_status shmccl_ddp_init(shmccl_ddp_backend backend, const shmccl_config *config, shmccl_ddp **ddp);
/* Trains over the ranks of `comm`, which stays the caller's and may be a subgroup. Device -1 is the CPU. */
shmccl_status shmccl_ddp_init_comm(shmccl_comm *comm, int device, shmccl_ddp **ddp);
/* Not collective. Destroy the models first. */
void shmccl_ddp_close(shmccl_ddp *ddp);
/*
 * From any thread, until shmccl_ddp_close. Ends the waits of the job and of all its models, on all ranks,
 * with SHMCCL_ERR_ABORTED. Aborting shmccl_ddp_comm() alone does not reach the gradients.
 */
void shmccl_ddp_abort(shmccl_ddp *ddp);

int shmccl_ddp_rank(const shmccl_ddp *ddp);        /* -1 for NULL */
int shmccl_ddp_size(const shmccl_ddp *ddp);        /* 0 for NULL */
int shmccl_ddp_device(const shmccl_ddp *ddp);      /* for cudaSetDevice; -1 on the CPU */
bool shmccl_ddp_is_primary(const shmccl_ddp *ddp); /* rank 0 */
/* For other collectives. Gradients do not use it, but always have its timeout. */
shmccl_comm *shmccl_ddp_comm(const shmccl_ddp *ddp);

/*
 * These four are collective, work on host memory, and may be called in the middle of a backward pass. On a
 * GPU that can deadlock: a kernel's first launch may wait for a bucket in flight, which waits for a peer that
 * is in such a call already. CUDA_MODULE_LOADING=EAGER avoids it.
 */

shmccl_status shmccl_ddp_barrier(shmccl_ddp *ddp);

/* Returns NULL if it succeeded, or else the reason, in memory that outlives the call. */
typedef const char *shmccl_ddp_task(void *context);
/*
 * Runs `task` on the primary while the others wait. If it fails, all ranks get SHMCCL_ERR_ABORTED with its
 * reason, and may carry on.
 */
shmccl_status shmccl_ddp_on_primary(shmccl_ddp *ddp, shmccl_ddp_task *task, void *context);

/* The primary's arguments are input. The others get its length and a copy of its bytes, which they free(). */
shmccl_status shmccl_ddp_broadcast(shmccl_ddp *ddp, void **bytes, size_t *length);

/* Replaces both values by their sums over the ranks. */
shmccl_status shmccl_ddp_totals(shmccl_ddp *ddp, double *loss, uint64_t *tokens);

/* ---- Batches ---- */

/*
 * Rank r of N gets rows r, r + N, r + 2N, ..., cut into batches. A batch's weight is its size. A rank with
 * fewer batches than another gets fillers (row 0, with weight 0), so that all take the same number of steps.
 * Nothing is sent.
 */
shmccl_status shmccl_ddp_batches(const shmccl_ddp *ddp, size_t row_count, size_t batch_size,
                                 shmccl_ddp_epoch **epoch);

/*
 * Given the `count` rows that a rank has left, says how many of the first make its next batch: 1 to `count`.
 * It may reorder the rows. Every rank cuts the rows of all, so it must give the same answers on each.
 */
typedef size_t shmccl_ddp_splitter(size_t *rows, size_t count, void *context);
shmccl_status shmccl_ddp_batches_by(const shmccl_ddp *ddp, size_t row_count, shmccl_ddp_splitter *splitter,
                                    void *context, shmccl_ddp_epoch **epoch);

/* The count is the same on all ranks. Past it, the others give NULL and 0. */
size_t shmccl_ddp_batch_count(const shmccl_ddp_epoch *epoch);
const size_t *shmccl_ddp_batch_rows(const shmccl_ddp_epoch *epoch, size_t batch);
size_t shmccl_ddp_batch_size(const shmccl_ddp_epoch *epoch, size_t batch);
size_t shmccl_ddp_batch_weight(const shmccl_ddp_epoch *epoch, size_t batch);
void shmccl_ddp_epoch_destroy(shmccl_ddp_epoch *epoch);

/* ---- Describing a model ---- */

/*
 * With SHMCCL_HOST the model lives in host memory. With a CUDA stream it lives on the job's GPU, and every
 * call on it comes after the work that is already on that stream.
 */
shmccl_status shmccl_ddp_model_create(shmccl_ddp *ddp, shmccl_stream stream, shmccl_ddp_model **model);
/* Not collective. Frees the gradients. In the middle of a backward pass it fails the other ranks' step. */
void shmccl_ddp_model_destroy(shmccl_ddp_model *model);

/*
 * Add parameters in the order of the forward pass; their floating-point types may differ. `values` stays the
 * caller's. They are numbered from 0, and the number goes to `parameter` unless that is NULL.
 */
shmccl_status shmccl_ddp_add_parameter(shmccl_ddp_model *model, const char *name, void *values, size_t count,
                                       shmccl_dtype dtype, int *parameter);
/* State of any type that has no gradient. Only shmccl_ddp_broadcast_buffers touches it. */
shmccl_status shmccl_ddp_add_buffer(shmccl_ddp_model *model, const char *name, void *values, size_t count,
                                    shmccl_dtype dtype);

/* The most bytes in a bucket of gradients, 25 MiB by default. A larger gradient gets a bucket to itself. */
shmccl_status shmccl_ddp_set_bucket_bytes(shmccl_ddp_model *model, size_t bytes);
/* How float32 gradients travel: as SHMCCL_FLOAT32, the default, or rounded to SHMCCL_BFLOAT16. */
shmccl_status shmccl_ddp_set_wire_dtype(shmccl_ddp_model *model, shmccl_dtype dtype);

/*
 * Collective; ends the description. Checks that all ranks gave the same one (else SHMCCL_ERR_MISMATCH, naming
 * the first difference), allocates zeroed gradients, and gives all ranks the primary's parameters.
 */
shmccl_status shmccl_ddp_wrap(shmccl_ddp_model *model);

/* ---- Training a wrapped model ---- */

/* Where backward leaves the gradient: a fixed place in a bucket, aligned to 128 bytes. NULL on failure. */
void *shmccl_ddp_gradient(const shmccl_ddp_model *model, int parameter);

/*
 * Says that this backward pass is done with the gradient: do not touch it until shmccl_ddp_finish. A full
 * bucket is averaged at once, in the background. Ranks may mark in any order, each parameter once a pass.
 */
shmccl_status shmccl_ddp_mark_ready(shmccl_ddp_model *model, int parameter);

/*
 * Collective, except under no_sync. Ends the backward pass and the step, and waits for the averages, on a GPU
 * too: they are valid if it returns SHMCCL_OK. A gradient that this rank has not marked in the step counts as
 * zero in the average.
 */
shmccl_status shmccl_ddp_finish(shmccl_ddp_model *model);

/* Whether any rank marked the parameter in the last finished step. If none did, its gradient is zero. */
bool shmccl_ddp_was_used(const shmccl_ddp_model *model, int parameter);

/* The rest are called between backward passes. */

shmccl_status shmccl_ddp_zero_gradients(shmccl_ddp_model *model);

/* While it is on, passes send nothing and do not end the step, so that gradients can be accumulated. */
shmccl_status shmccl_ddp_no_sync(shmccl_ddp_model *model, bool on);

/*
 * Collective. Makes this step's average a weighted one: sum(weight * gradient) / sum(weight). A rank with
 * weight 0 adds nothing, whatever its gradients hold. If all weights are 0, so is the result.
 */
shmccl_status shmccl_ddp_set_weight(shmccl_ddp_model *model, double weight);

/* Collective. Each gives all ranks the primary's values, and waits for them. */
shmccl_status shmccl_ddp_broadcast_parameters(shmccl_ddp_model *model);
shmccl_status shmccl_ddp_broadcast_buffers(shmccl_ddp_model *model);

#ifdef __cplusplus
}
#endif

#endif
