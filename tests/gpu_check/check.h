/*
 * gpu-check runs the programs beside it, one step at a time, and judges what they print. It never calls CUDA
 * itself, so a GPU fault cannot keep it from writing the report. docs/gpu-check.md is its manual.
 */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <regex.h>
#include <stdbool.h>

struct check {
    /* From the options. A text that was not given is NULL. */
    bool is_simulated;
    const char *box, *data, *python, *sanitizer, *nccl;
    const regex_t *wanted_tests, *unwanted_tests;
    double seconds; /* for the whole run; INFINITY if there is no limit */

    const char *folder;  /* of this program */
    const char *scratch; /* a folder that is removed at the end */
    const char *part;    /* the name of the part that is running */
    double start;
    int gpus;
};

extern struct check check;

/* As by asprintf. The run is short, so these texts are never freed. */
char *formatted(const char *format, ...) PRINTF_LIKE(1);
/* From there to the end of the line. */
char *rest_of_line(const char *start);
/* The string of that member, or "". */
const char *text_of(const json_t *object, const char *key);

/* Most jobs have a rank on each GPU, or two on the only one. */
int rank_count(void);
/* The setting of CUDA_VISIBLE_DEVICES that leaves only the first GPU. */
const char *only_first_gpu(void);

/* A route for those ranks and, if they share a GPU, whether they are gated or spin. */
struct variant {
    const char *name; /* such as "mapped, spinning" */
    const char *route;
    const char *variables[2];
    bool spins_on_one_gpu;
};

struct variant variant_of(const char *route, bool spins);
/* Every route; if the ranks share a GPU, gated and then spinning. The list ends in a row without a name. */
const struct variant *variants(void);

/* The parts. The first sets check.gpus. */
void check_machine(void);
void check_doctor(void);
void check_training(void);
void check_first_tests(void);
void check_costs(void);
void check_rules(void);
void check_bench(void);
void check_paths(void);
void check_wires(void);
void check_sanitizer(void);
void check_nccl(void);
void check_pytorch(void);
void check_more_tests(void);
