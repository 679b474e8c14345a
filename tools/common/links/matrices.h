/*
 * Bandwidth and latency matrices of the links between ranks and to the host, and the faults that were found.
 * They are plain data, so that a child process can fill them in. `shmccl p2p` and `shmccl doctor` use them.
 */
#pragma once

#include "tools/common/gpu/inventory.h"
#include "tools/common/gpu/transfers.h"

#define LINK_RANKS SHMCCL_MAX_GPU_RANKS
#define MOST_MATRICES 10
#define MOST_FAULTS (2 * LINK_RANKS * LINK_RANKS)

/* The method of p2pBandwidthLatencyTest. */
#define BANDWIDTH_COPIES 5
#define LATENCY_COPIES 100
#define LATENCY_BYTES 16

enum medium {
    MEDIUM_GPUS,
    MEDIUM_ONE_GPU, /* all ranks are on device 0 */
    MEDIUM_SHARED_MEMORY,
};

enum quantity {
    ONE_WAY,
    BOTH_WAYS,
    LATENCY,
    HOST_LINK_ALONE, /* these two have a row for each GPU, and the columns below */
    HOST_LINK_TOGETHER,
};

enum direction {
    UP,
    DOWN,
    UP_AND_DOWN,
    DIRECTION_COUNT
};
/* Each direction by copy engine, and then by kernel. */
#define HOST_LINK_COLUMNS (2 * DIRECTION_COUNT)

enum verdict {
    PENDING,
    VERIFIED,
    CORRUPT,
    HUNG,
    FAILED,
    SKIPPED, /* its link has hung or failed before */
};

struct cell {
    enum verdict verdict;
    double value; /* GB/s, or microseconds */
    double enqueue_microseconds;
};

struct matrix_kind {
    enum quantity quantity;
    bool has_p2p; /* where the driver claims it */
    bool reads;
    bool by_kernel; /* applies only to pairs with P2P */
};

struct matrix {
    struct matrix_kind kind;
    struct cell cells[LINK_RANKS][LINK_RANKS];
};

struct cell_index {
    int matrix, row, column;
};

/* The rank at both ends of a fault that arose with all GPUs busy, where any of them may be the cause. */
#define UNKNOWN_RANK (-1)

/* One for each link and verdict. */
struct fault {
    enum verdict verdict;
    struct transfer_end from, to;
    bool uses_p2p;
    struct phrase detail;
};

struct link_matrices {
    struct inventory inventory;
    enum medium medium;
    int size;
    size_t bytes;
    double timeout;        /* seconds for one transfer */
    bool only_claimed_p2p; /* leaves out pairs without P2P, and stops at the first that hangs */
    struct matrix matrices[MOST_MATRICES];
    int matrix_count;

    struct fault faults[MOST_FAULTS];
    int fault_count;
    bool is_measuring; /* else the child is still setting up */
    struct cell_index current;
};

void links_add_matrix(struct link_matrices *links, struct matrix_kind kind);

static inline bool is_host_link(struct matrix_kind kind)
{
    return kind.quantity >= HOST_LINK_ALONE;
}
int links_rows(const struct link_matrices *links, struct matrix_kind kind);
int links_columns(const struct link_matrices *links, struct matrix_kind kind);
bool links_driver_claims_p2p(const struct link_matrices *links, int rank, int peer);
const char *links_rank_noun(const struct link_matrices *links); /* "GPU", "rank" or "process" */

/* "P2P from GPU 0 to GPU 1 corrupts data: ..." */
struct phrase fault_describe(const struct link_matrices *links, const struct fault *fault);

/* Whether a cell's transfers go over P2P. */
bool links_uses_p2p(const struct link_matrices *links, struct cell_index where);

/* Records a fault, unless the same one is known already. */
void links_add_fault(struct link_matrices *links, const struct fault *fault);
/* Records that `wrong` of `words` arrived damaged in the current cell. */
void links_add_corruption(struct link_matrices *links, struct transfer_end from, struct transfer_end to,
                          uint64_t wrong, uint64_t words);
