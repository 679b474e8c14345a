#include "cuda/collective/copies.h"

/* cudaDevAttrMaxPitch of every card. */
#define LONGEST_PITCH INT32_MAX

/* The list stays in the order of its destinations. */
void copies_add(struct copies *copies, char *to, const char *from, size_t bytes)
{
    struct copy *place = &copies->list[copies->count++];
    for (; place > copies->list && (uintptr_t)place[-1].to > (uintptr_t)to; place--)
        *place = place[-1];
    *place = (struct copy){to, from, bytes};
}

struct pitches {
    size_t to;
    size_t from;
};

static struct pitches pitches_after(const struct copy *copy)
{
    return (struct pitches){(uintptr_t)copy[1].to - (uintptr_t)copy->to,
                            (uintptr_t)copy[1].from - (uintptr_t)copy->from};
}

static int count_rows(const struct copy *first, int most)
{
    int rows = 1;
    for (; rows < most && first[rows].bytes == first->bytes; rows++) {
        struct pitches usual = pitches_after(first);
        struct pitches next = pitches_after(&first[rows - 1]);
        if (next.to != usual.to || next.from != usual.from || smaller(next.to, next.from) < first->bytes ||
            larger(next.to, next.from) > LONGEST_PITCH)
            break;
    }
    return rows;
}

shmccl_status copies_enqueue(const struct copies *copies, cudaStream_t stream)
{
    for (int index = 0, rows; index < copies->count; index += rows) {
        const struct copy *first = &copies->list[index];
        rows = count_rows(first, copies->count - index);
        struct pitches pitches =
            rows > 1 ? pitches_after(first) : (struct pitches){first->bytes, first->bytes};
        if (pitches.to == first->bytes && pitches.from == first->bytes)
            CUDA_TRY(cudaMemcpyAsync(first->to, first->from, rows * first->bytes, cudaMemcpyDefault, stream));
        else
            CUDA_TRY(cudaMemcpy2DAsync(first->to, pitches.to, first->from, pitches.from, first->bytes, rows,
                                       cudaMemcpyDefault, stream));
    }
    return SHMCCL_OK;
}
