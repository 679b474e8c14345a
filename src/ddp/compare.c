/* A description is a sequence of NUL-terminated phrases, so an error can quote the one that differs. */
#include "ddp/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct description {
    char *phrases;
    size_t length;
};

static void describe_list(FILE *out, const struct tensor_list *list, const char *kind)
{
    for (int i = 0; i < list->count; i++) {
        const struct tensor *tensor = &list->items[i];
        fprintf(out, "%s \"%s\" (%zu x %s)%c", kind, tensor->name, tensor->count,
                shmccl_dtype_name(tensor->dtype), '\0');
    }
    fprintf(out, "no further %s%c", kind, '\0');
}

static shmccl_status describe(const shmccl_ddp_model *model, struct description *description)
{
    FILE *out = open_memstream(&description->phrases, &description->length);
    if (!out)
        return error_system("describing the model");
    describe_list(out, &model->parameters, "parameter");
    describe_list(out, &model->buffers, "buffer");
    fprintf(out, "its model %s%c", model->stream == SHMCCL_HOST ? "in host memory" : "on a GPU", '\0');
    fprintf(out, "buckets of %zu bytes%c", model->bucket_bytes, '\0');
    fprintf(out, "%s on the wire%c", shmccl_dtype_name(model->wire_dtype), '\0');
    bool failed = ferror(out);
    return fclose(out) != 0 || failed ? error_system("describing the model") : SHMCCL_OK;
}

/* Each list ends in a "no further" phrase, so neither description can run out before they differ. */
static shmccl_status find_difference(int rank, const struct description *own, const char *primary_phrases)
{
    for (size_t at = 0; at < own->length; at += strlen(own->phrases + at) + 1) {
        if (strcmp(own->phrases + at, primary_phrases + at) != 0)
            return error_set(SHMCCL_ERR_MISMATCH,
                             "the models differ: rank %d has %s where the primary has %s", rank,
                             own->phrases + at, primary_phrases + at);
    }
    return SHMCCL_OK;
}

static shmccl_status compare_with_primary(shmccl_ddp *ddp, const struct description *own)
{
    void *primary_phrases = own->phrases;
    size_t length = own->length;
    TRY(shmccl_ddp_broadcast(ddp, &primary_phrases, &length));
    shmccl_status status = find_difference(shmccl_ddp_rank(ddp), own, primary_phrases);
    if (!shmccl_ddp_is_primary(ddp))
        free(primary_phrases);
    return job_agree(ddp->comm, status);
}

shmccl_status model_compare(const shmccl_ddp_model *model)
{
    struct description own = {0};
    shmccl_status status = job_agree(model->ddp->comm, describe(model, &own));
    if (status == SHMCCL_OK)
        status = compare_with_primary(model->ddp, &own);
    free(own.phrases);
    return status;
}
