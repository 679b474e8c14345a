/* The ranks' GPUs and the routes between them, as all ranks agreed at attach. */
#pragma once

#include "plan/plan.h"
#include "plan/settings.h"

struct fabric {
    uint64_t p2p[SHMCCL_MAX_GPU_RANKS]; /* for each rank, the peers with which P2P is proven both ways */
    uint8_t ring[SHMCCL_MAX_GPU_RANKS]; /* the ranks in ring order */
    uint64_t watchdogs;                 /* the ranks whose GPU drives a display, and kills a long kernel */
    bool has_shared_gpu;
    bool has_blocking_launches; /* on any rank, by CUDA_LAUNCH_BLOCKING */
    bool has_stream_waits;
    bool is_staged;                    /* every stream call takes the staged route */
    struct phrase faults[ROUTE_COUNT]; /* why a route through host memory failed its proof; else empty */
    struct link_setting link;          /* the slowest rank's figures. If they are zero, the setting's count */
    size_t kernel_frame_bytes;         /* 0 stands for all that the settings ask for */
};

static inline bool fabric_has_dropped(const struct fabric *fabric, enum route route)
{
    if (route == ROUTE_MIXED && (*fabric->faults[ROUTE_MAPPED].text || *fabric->faults[ROUTE_MEMCPY].text))
        return true;
    return *fabric->faults[route].text;
}

bool fabric_has_all_p2p(const struct fabric *fabric, int size);
/* Whether the ring's places 2i and 2i + 1 have P2P, for every i. */
bool fabric_has_pairs(const struct fabric *fabric, int size);
/* Turns the ring by one place, if that gives it pairs. */
void fabric_align_pairs(struct fabric *fabric, int size);

/* "the mapped route is dropped, because ...", for each route that was. Empty if none was. */
void fabric_describe_faults(const struct fabric *fabric, struct text *text);

/* Why every such call must wait on the host, or NULL. A captured call that must is refused. */
const char *fabric_gating_reason(const struct fabric *fabric, int size, const struct settings *settings,
                                 bool is_captured);

/* How a collective on this route waits. */
struct waiting fabric_choose_waiting(const struct fabric *fabric, int size, const struct settings *settings,
                                     enum route route, bool is_captured);
