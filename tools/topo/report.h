/* All that `shmccl topo` shows: found by report.c, and printed by text.c or json.c. */
#pragma once

#include "plan/planner.h"
#include "topo/machine.h"

#include <jansson.h>

#define MOST_PLAN_RANGES 64
#define MOST_NOTES 8

struct topo_request {
    const char *xml_file; /* NULL for this machine */
    bool assumes_p2p;
    shmccl_dtype dtype;
};

/* The plan of an all-reduce that is larger than the range before, and has up to `last_bytes`. */
struct plan_range {
    uint64_t last_bytes;   /* UINT64_MAX in the last range */
    uint64_t sample_bytes; /* the size in the range for which the plan has its predicted time */
    struct plan plan;
};

enum figure_source {
    FIGURES_MEASURED,
    FIGURES_STATED,
    FIGURES_TYPICAL
};

struct topo_report {
    struct topo_request request;
    struct machine machine;
    bool has_devices; /* GPU i is CUDA device i */

    int ring_size;
    struct fabric fabric;
    bool is_proven; /* the library made the fabric, on these GPUs; else it is assumed */

    struct figures figures;
    enum figure_source figure_source;

    int plan_ranks;
    bool plans_for_host;
    struct plan_range ranges[MOST_PLAN_RANGES];
    int range_count;

    char notes[MOST_NOTES][ERROR_TEXT_BYTES]; /* whole sentences */
    int note_count;
};

/* `report` must be zeroed, except for its request. Whatever may hang or crash is done in a child. */
shmccl_status topo_report_make(struct topo_report *report);

void topo_report_print(const struct topo_report *report);
json_t *topo_report_as_json(const struct topo_report *report);
