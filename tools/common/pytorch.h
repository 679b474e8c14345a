/* An installed PyTorch, and whether this build's libnccl.so.2 can serve it. Nothing here imports torch. */
#pragma once

#include "base/text.h"
#include "tools/common/python.h"

struct pytorch {
    struct phrase version; /* empty if the Python has no PyTorch */
    int cuda_major;        /* 0 if it is not built for CUDA */
    bool has_plugin;       /* shmccl's package is installed beside it */
    char cuda_library[PATH_MAX];
};

shmccl_status pytorch_find(const char *python, struct pytorch *pytorch);

/* What a check has found. Both texts are whole sentences. */
struct verdict {
    char finding[ERROR_TEXT_BYTES];
    const char *remedy; /* NULL if nothing is wrong */
    bool is_fatal;
};

/* Compares its CUDA with this build's. It is fatal if only PyTorch has one. */
struct verdict pytorch_check_cuda(const struct pytorch *pytorch);
/* For a PyTorch for CUDA. It is fatal if `import torch` would fail with `libnccl` in place of NCCL. */
struct verdict pytorch_check_symbols(const struct pytorch *pytorch, const char *libnccl);
