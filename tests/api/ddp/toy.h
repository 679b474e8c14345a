/* A model for tests, on the rank's GPU if it has one. Each tensor holds a multiple of a pattern of 1 to 7. */
#pragma once

#include "api/common/cases.h"
#include "support/buffer.h"

#include <shmccl/ddp.h>

#define TOY_MOST_PARAMETERS 8

/* A list of them ends with one that has no name. */
struct toy_parameter {
    const char *name;
    size_t count;
    shmccl_dtype dtype;
};

/* Three of float32, of which no two fit a bucket of TOY_SMALL_BUCKETS. */
extern const struct toy_parameter toy_layers[];
#define TOY_SMALL_BUCKETS 256

struct toy {
    struct rank *rank;
    shmccl_ddp *ddp;
    shmccl_ddp_model *model;
    const struct toy_parameter *parameters;
    int count;
    struct buffer values[TOY_MOST_PARAMETERS];
};

/* The values are the pattern times the rank's index plus 1. */
struct toy toy_describe(struct rank *rank, const struct toy_parameter *parameters);
struct toy toy_wrap(struct rank *rank, const struct toy_parameter *parameters, size_t bucket_bytes);
void toy_destroy(struct toy *toy);

/* To or from the memory of the model. */
void toy_copy(struct toy *toy, void *to, const void *from, size_t bytes);
/* `memory` is the values or the gradient of the parameter. */
void toy_write(struct toy *toy, int parameter, void *memory, double multiple);
bool toy_holds(struct toy *toy, int parameter, const void *memory, double multiple);

/* Writes the gradient and marks it. */
void toy_backward(struct toy *toy, int parameter, double multiple);
/* A whole pass, with its finish. */
void toy_pass(struct toy *toy, double multiple);

#define CHECK_GRADIENT(toy, parameter, multiple)                                             \
    CHECK(toy_holds(toy, parameter, shmccl_ddp_gradient((toy)->model, parameter), multiple), \
          "gradient %d is not %g times the pattern", parameter, (double)(multiple))

/* Runs `body` with 1, 2 and 3 processes and with 2 threads. */
void toy_run_teams(rank_function *body);

/* A case of the body that follows. Its box has two GPUs, which the third rank has to share. */
#define TOY_TEST(suite, name)            \
    static void name(struct rank *rank); \
    CASE_ON(suite, name, "2x4090")       \
    {                                    \
        toy_run_teams(name);             \
    }                                    \
    static void name(struct rank *rank)
