#include "comm/scaled.h"

#include "base/default_state.h"
#include "base/error.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Leaves room for more built-in operations. */
#define FIRST_CREATED_OP 256

struct scaled_sum {
    bool is_used;
    bool is_whole;
    uint64_t whole; /* two's complement */
    double real;
    float rounded;
    const void *on_device; /* if not NULL, the factor is there instead, as a `dtype` */
    shmccl_dtype dtype;
    int next_unused; /* as first_unused */
};

/* Assumes a little-endian machine, as CUDA does. */
static struct scaled_sum read_factor(const void *factor, shmccl_dtype dtype)
{
    uint64_t bits = 0;
    size_t size = shmccl_dtype_size(dtype);
    memcpy(&bits, factor, size);
    if (dtype_is_float(dtype)) {
        union factor wide = factor_widen(bits, dtype);
        double real = dtype == SHMCCL_FLOAT64 ? wide.float64 : wide.float32;
        bool is_whole = fabs(real) < 0x1p63 && real == trunc(real);
        return (struct scaled_sum){true, is_whole, is_whole ? (uint64_t)(int64_t)real : 0, .real = real};
    }
    if (dtype == SHMCCL_UINT8 || dtype == SHMCCL_UINT32 || dtype == SHMCCL_UINT64)
        return (struct scaled_sum){true, true, bits, .real = (double)bits};
    uint64_t sign = (uint64_t)1 << (8 * size - 1);
    uint64_t extended = (bits ^ sign) - sign;
    return (struct scaled_sum){true, true, extended, .real = (double)(int64_t)extended};
}

struct reading {
    const void *factor;
    shmccl_dtype dtype;
    struct scaled_sum *sum;
};

static void read_and_round(void *argument)
{
    const struct reading *reading = argument;
    *reading->sum = read_factor(reading->factor, reading->dtype);
    reading->sum->rounded = (float)reading->sum->real;
}

/* Takes an unused entry and returns its index, or -1. */
static int take_unused(struct scaled_sums *sums)
{
    int index = sums->first_unused;
    if (index == sums->capacity) {
        int capacity = 2 * index + 4;
        struct scaled_sum *entries = realloc(sums->entries, capacity * sizeof *entries);
        if (!entries)
            return -1;
        for (int added = index; added < capacity; added++)
            entries[added] = (struct scaled_sum){.next_unused = added + 1};
        sums->entries = entries;
        sums->capacity = capacity;
    }
    sums->first_unused = sums->entries[index].next_unused;
    return index;
}

shmccl_status scaled_sums_add(struct scaled_sums *sums, const char *name, const void *factor,
                              shmccl_dtype dtype, bool is_on_device, shmccl_op *op)
{
    if (!factor || !op)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: %s is NULL", name, factor ? "op" : "factor");
    if (!shmccl_dtype_name(dtype) || dtype == SHMCCL_BOOL)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: factor_dtype is %d, which is no numeric type", name,
                         (int)dtype);
    struct scaled_sum sum = {.is_used = true, .on_device = factor, .dtype = dtype};
    if (!is_on_device)
        default_state_run(read_and_round, &(struct reading){factor, dtype, &sum});
    pthread_mutex_lock(&sums->lock);
    int index = take_unused(sums);
    if (index >= 0)
        sums->entries[index] = sum;
    pthread_mutex_unlock(&sums->lock);
    if (index < 0)
        return error_set(SHMCCL_ERR_SYSTEM, "%s: out of memory", name);
    *op = (shmccl_op)(FIRST_CREATED_OP + index);
    return SHMCCL_OK;
}

static shmccl_status look_up(struct scaled_sums *sums, const char *name, shmccl_op op, bool should_remove,
                             struct scaled_sum *sum)
{
    unsigned index = (unsigned)op - FIRST_CREATED_OP;
    pthread_mutex_lock(&sums->lock);
    bool exists = index < (unsigned)sums->capacity && sums->entries[index].is_used;
    if (exists)
        *sum = sums->entries[index];
    if (exists && should_remove) {
        sums->entries[index] = (struct scaled_sum){.next_unused = sums->first_unused};
        sums->first_unused = (int)index;
    }
    pthread_mutex_unlock(&sums->lock);
    if (!exists)
        return error_set(SHMCCL_ERR_ARGUMENT,
                         "%s: op is %d, which is no %soperation created on this communicator", name, (int)op,
                         should_remove ? "" : "built-in operation and no ");
    return SHMCCL_OK;
}

shmccl_status scaled_sums_remove(struct scaled_sums *sums, const char *name, shmccl_op op)
{
    return look_up(sums, name, op, true, &(struct scaled_sum){0});
}

static shmccl_status use_device_factor(const struct scaled_sum *sum, const char *name, struct call *call)
{
    shmccl_dtype dtype = call->signature.kind.dtype;
    if (call->stream == SHMCCL_HOST)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: op has its factor on the GPU, but stream is SHMCCL_HOST",
                         name);
    if (dtype != sum->dtype)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: op has a factor of %s on the GPU, but dtype is %s", name,
                         shmccl_dtype_name(sum->dtype), shmccl_dtype_name(dtype));
    call->device_factor = sum->on_device;
    return SHMCCL_OK;
}

shmccl_status scaled_sums_find(struct scaled_sums *sums, const char *name, shmccl_op op, struct call *call)
{
    struct scaled_sum sum;
    TRY(look_up(sums, name, op, false, &sum));
    if (sum.on_device)
        return use_device_factor(&sum, name, call);
    shmccl_dtype dtype = call->signature.kind.dtype;
    union factor *factor = &call->factor;
    factor->bits = 0;
    if (dtype == SHMCCL_FLOAT64)
        factor->float64 = sum.real;
    else if (dtype_is_float(dtype))
        factor->float32 = sum.rounded;
    else if (sum.is_whole)
        factor->bits = sum.whole;
    else
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: op scales by %g, but %s needs a whole factor", name,
                         sum.real, shmccl_dtype_name(dtype));
    return SHMCCL_OK;
}

void scaled_sums_free(struct scaled_sums *sums)
{
    pthread_mutex_destroy(&sums->lock);
    free(sums->entries);
}
