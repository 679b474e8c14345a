/*
 * model.c builds a model's description, compare.c checks that all ranks have the same, wrap.c sets up what
 * training needs, and step.c trains.
 */
#pragma once

#include "ddp/averager.h"
#include "ddp/buckets.h"
#include "ddp/job.h"

struct shmccl_ddp_model {
    shmccl_ddp *ddp;
    shmccl_stream stream;
    struct tensor_list parameters;
    struct tensor_list buffers;
    size_t bucket_bytes;
    shmccl_dtype wire_dtype;
    struct training *training; /* NULL until it is wrapped */
};

/* A step is any number of backward passes under no_sync, and then one that averages. */
struct training {
    struct buckets buckets;
    struct side_stream *side_stream; /* NULL on the host */
    void *gradients;

    /* Both are NULL in a world of one. The job's communicator stays free for the program's own calls. */
    shmccl_comm *comm;
    struct averager *averager;
    struct model_comm model_comm;

    bool no_sync;
    bool weighted;
    double share;   /* of this step's total weight */
    bool has_share; /* it is not 0, which a comparison might not tell if the caller flushes tiny numbers */
    bool in_pass;
    struct bucket *unsent; /* the next bucket to be sent in this pass */

    /* One entry for each parameter. All three arrays are in the allocation of the first. */
    bool *marked;   /* in this pass */
    bool *used;     /* in this step */
    bool *was_used; /* in the last step, by any rank */
};

/* Undoes shmccl_ddp_wrap, however far that got. */
void model_unwrap(shmccl_ddp_model *model);

enum model_phase {
    MODEL_UNWRAPPED,
    MODEL_WRAPPED,
    MODEL_IDLE /* wrapped, and between backward passes */
};

/* Refuses the public call `call` unless the model is in this phase. */
shmccl_status model_check(const shmccl_ddp_model *model, enum model_phase phase, const char *call);
/* Collective. If any rank's description differs from the primary's, all ranks get the first difference. */
shmccl_status model_compare(const shmccl_ddp_model *model);
