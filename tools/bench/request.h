/* What the user asks of `shmccl bench`. */
#pragma once

#include "tools/common/loop/start.h"
#include "tools/common/loop/trial.h"

#define MOST_SIZES 4096

/* Each row of the table has both, in this order. */
enum placement {
    OUT_OF_PLACE,
    IN_PLACE,
    PLACEMENT_COUNT
};

struct request {
    struct start start;
    struct method method;
    bool collectives[OPERATION_KINDS];
    bool dtypes[DTYPE_COUNT];
    bool ops[OP_COUNT];
    bool placements[PLACEMENT_COUNT];
    int root;
    uint64_t sizes[MOST_SIZES]; /* none until request_complete, unless the user gave some */
    int size_count;
    bool wants_json;
};

/* Exits on wrong usage. Reads the session's launch too. */
shmccl_status request_read(int argc, char **argv, struct request *request, struct session *session);

/* Fills in what the user left open, with less work where the GPU is simulated. */
void request_complete(struct request *request, bool is_simulated);
