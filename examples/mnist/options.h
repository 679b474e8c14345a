/* The trainer's command line. */
#pragma once

#include <shmccl/ddp.h>

struct options {
    const char *data;
    const char *checkpoint; /* NULL for none */
    shmccl_ddp_backend backend;
    size_t epochs;
    size_t steps; /* SIZE_MAX for no limit */
    size_t hidden;
    size_t batch;
    size_t accumulate; /* divides `batch` */
    size_t bucket_bytes;
    size_t test_rows; /* SIZE_MAX for all */
    size_t seed;
    bool bf16;
    bool verbose;
};

/* Exits with status 0 after --help, and 2 after wrong usage. */
struct options options_parse(int argc, char **argv);
