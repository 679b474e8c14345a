/* The choice of algorithm and route: a pure function, so all ranks make the same one without talking. */
#pragma once

#include "base/numbers.h"
#include "plan/signature.h"

/* The most input that travels with a header on the host, and with its flags on a GPU. */
#define HOST_LL_BYTES (8 * KIB)
#define GPU_LL_BYTES (16 * KIB)

/* The ranks' GPUs, as all ranks agree on them. */
struct fabric {
    uint64_t p2p[SHMCCL_MAX_GPU_RANKS]; /* for each rank, the peers with which P2P is proven both ways */
    uint8_t ring[SHMCCL_MAX_GPU_RANKS]; /* the ranks in ring order */
    bool has_stream_waits;
    bool is_short_of_memory; /* the copy engines' pieces would be too small to be worth a copy each */
    bool is_staged;          /* every stream call takes the staged route */
    struct phrase faults[ROUTE_COUNT]; /* why the mapped or the memcpy route was dropped; else empty */
};

static inline bool fabric_has_dropped(const struct fabric *fabric, enum route route)
{
    return fabric->faults[route].text[0] != '\0';
}

/* "the mapped route is dropped, because ...", for each route that was. Empty if none was. */
void fabric_describe_faults(const struct fabric *fabric, struct text *text);

struct plan {
    enum algorithm algorithm;
    enum route route; /* ROUTE_AUTO on the host */
    bool is_ll;
    size_t piece;                 /* from SHMCCL_TUNE; 0 leaves it to the executor */
    const char *algorithm_reason; /* each can follow "because" */
    const char *route_reason;     /* NULL on the host */
};

/* `fabric` is NULL for host buffers. The signature's own algorithm and route are ignored. */
struct plan plan_choose(const struct signature *signature, int size, const struct fabric *fabric,
                        const struct settings *settings);

/* Every even call on the host whose input has fewer bytes than this is tiny. Some with more may be. */
size_t plan_ll_below(int size, const struct settings *settings);

/* "ring over p2p, because ..." */
struct phrase plan_describe(const struct plan *plan);
