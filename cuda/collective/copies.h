/* A list of copies between the GPU and pinned memory, which go to a copy engine in as few calls as they can.
 */
#pragma once

#include "cuda/device/kernels.h"
#include "cuda/runtime/runtime.h"

struct copies {
    int count;
    struct copy {
        char *to;
        const char *from;
        size_t bytes;
    } list[GPU_RANKS];
};

void copies_add(struct copies *copies, char *to, const char *from, size_t bytes);
/* Copies of one length at even distances become one copy in two dimensions. */
shmccl_status copies_enqueue(const struct copies *copies, cudaStream_t stream);
