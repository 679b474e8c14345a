/*
 * Reductions on the CPU. Every variant gives the same bits as the GPU kernels, NaN payloads aside.
 *
 * Sources are combined in the listed order, starting from the first source rather than from an identity, with
 * narrow floats held in float32 and rounded to nearest-even once. Min takes the next value b over the
 * value a so far if b < a or b is NaN, and max likewise; so a tie such as -0 and +0 keeps the earlier one.
 * The scaled sum multiplies each source by its factor, rounds, and then adds. The caller's flush-to-zero and
 * rounding modes do not matter, and no result depends on where the buffers lie.
 */
#pragma once

#include "base/coding.h"
#include "base/types.h"
#include "plan/settings.h"

/* Pointers are aligned to the element. An output may be exactly one of the sources, but not overlap one. */
struct reduction {
    const void *const *sources;
    int source_count; /* 1 to SHMCCL_MAX_RANKS */
    void *output;
    void *second_output; /* gets the same bytes in the same pass; may be NULL */
    size_t count;
    int divisor;                 /* SHMCCL_AVG only; 1 leaves a partial sum */
    const union factor *factors; /* OP_SCALED_SUM only; one a source */
};

typedef void reduce_function(const struct reduction *reduction);

/* `count` blocks from block `first` on, of a coded slot that has `slot_blocks`. */
struct slot_run {
    char *slot;
    uint32_t slot_blocks;
    uint32_t first;
    uint32_t count;
};

/* One variant's functions; NULL where op_applies() says no. */
struct reduce_table {
    enum simd simd;
    reduce_function *functions[DTYPE_COUNT][OP_COUNT];
    /* Faster than memcpy where the bytes come from another core's cache. */
    void (*copy)(char *to, const char *from, size_t bytes);
    /* With stores that bypass the cache, where the CPU has such, and a fence. `to` starts on a cache line. */
    void (*copy_bypassing)(char *to, const char *from, size_t bytes);
    /* Copies `slot` to `output`, and `input` to `slot`, in one pass. The three do not overlap. */
    void (*refill)(char *output, char *slot, const char *input, size_t bytes);
    /* Whole blocks of the coding's type. With float32 for a narrow type, the elements are the blocks' lanes.
     */
    void (*encode)(struct coding coding, const char *from, uint32_t seed, struct slot_run to);
    void (*decode)(struct coding coding, struct slot_run from, char *to);
    /* Rounds `count` blocks to float16 or bfloat16. */
    void (*narrow_lanes)(shmccl_dtype dtype, const char *from, uint32_t count, char *to);
};

/*
 * NULL if this CPU or build cannot run the variant. SIMD_AUTO gives the widest that it can. Some CPUs split
 * or slow down AVX-512, so a process times that against AVX2 once, and takes the faster.
 */
const struct reduce_table *reduce_table_find(enum simd simd);

void reduce_run(const struct reduce_table *reduce_table, shmccl_dtype dtype, shmccl_op op,
                const struct reduction *reduction);

/* Which of two variants sums float32 and bfloat16 sooner, by the clock `now`. One thread at a time may ask.
 */
const struct reduce_table *reduce_table_faster(const struct reduce_table *first,
                                               const struct reduce_table *second, double (*now)(void));

/* The builds of template.h. Only reduce_table_find knows which of them this CPU can run. */
extern const struct reduce_table reduce_table_portable;
extern const struct reduce_table reduce_table_avx2;
extern const struct reduce_table reduce_table_avx512;
