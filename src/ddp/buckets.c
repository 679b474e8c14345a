#include "ddp/buckets.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/types.h"
#include "ddp/memory.h"

#include <stdlib.h>

static void fill(const struct tensor_list *parameters, size_t bucket_bytes, struct buckets *buckets)
{
    struct bucket *open[DTYPE_COUNT] = {0};
    for (int i = parameters->count - 1; i >= 0; i--) {
        const struct tensor *parameter = &parameters->items[i];
        size_t bytes = round_up(tensor_bytes(parameter), GRADIENT_ALIGNMENT);
        struct bucket *bucket = open[parameter->dtype];
        if (!bucket || bucket->bytes + bytes > bucket_bytes) {
            bucket = open[parameter->dtype] = &buckets->all[buckets->count++];
            bucket->dtype = parameter->dtype;
        }
        buckets->locations[i] = (struct gradient_location){.bucket = bucket, .offset = bucket->bytes};
        bucket->bytes += bytes;
        bucket->members++;
    }
}

/* Backward completes a bucket at its earliest parameter, so the later that is, the sooner it is sent. */
static void order(int parameter_count, struct buckets *buckets)
{
    for (int i = 0; i < parameter_count; i++) {
        struct bucket *bucket = buckets->locations[i].bucket;
        bool is_listed = bucket->next || (i > 0 && bucket == buckets->locations[0].bucket);
        if (is_listed)
            continue;
        bucket->next = buckets->first;
        buckets->first = bucket;
        bucket->offset = buckets->bytes;
        buckets->bytes += bucket->bytes;
    }
}

shmccl_status buckets_lay_out(const struct tensor_list *parameters, size_t bucket_bytes,
                              struct buckets *buckets)
{
    *buckets = (struct buckets){.all = calloc(parameters->count, sizeof *buckets->all),
                                .locations = calloc(parameters->count, sizeof *buckets->locations)};
    if (!buckets->all || !buckets->locations)
        return error_system("no room for the buckets of %d parameters", parameters->count);
    fill(parameters, bucket_bytes, buckets);
    order(parameters->count, buckets);
    return SHMCCL_OK;
}

void buckets_free(struct buckets *buckets)
{
    free(buckets->all);
    free(buckets->locations);
}
