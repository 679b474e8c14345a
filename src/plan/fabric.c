#include "plan/fabric.h"

#include <string.h>

void fabric_describe_faults(const struct fabric *fabric, struct text *text)
{
    const char *mapped = fabric->faults[ROUTE_MAPPED].text;
    const char *copies = fabric->faults[ROUTE_MEMCPY].text;
    if (*mapped && strcmp(mapped, copies) == 0) {
        text_add(text, "the mapped and memcpy routes are dropped, because %s", mapped);
        return;
    }
    if (*mapped)
        text_add(text, "the mapped route is dropped, because %s%s", mapped, *copies ? "; " : "");
    if (*copies)
        text_add(text, "the memcpy route is dropped, because %s", copies);
    if (*fabric->faults[ROUTE_MIXED].text)
        text_add(text, "the mixed route is dropped, because %s", fabric->faults[ROUTE_MIXED].text);
}

bool fabric_has_all_p2p(const struct fabric *fabric, int size)
{
    for (int rank = 0; rank < size; rank++)
        if ((fabric->p2p[rank] | rank_bit(rank)) != all_ranks(size))
            return false;
    return true;
}

static bool has_pairs_from(const struct fabric *fabric, int size, int first)
{
    for (int place = first; place < size; place += 2)
        if (!(fabric->p2p[fabric->ring[place]] & rank_bit(fabric->ring[(place + 1) % size])))
            return false;
    return size % 2 == 0;
}

bool fabric_has_pairs(const struct fabric *fabric, int size)
{
    return has_pairs_from(fabric, size, 0);
}

void fabric_align_pairs(struct fabric *fabric, int size)
{
    if (has_pairs_from(fabric, size, 0) || !has_pairs_from(fabric, size, 1))
        return;
    uint8_t first = fabric->ring[0];
    memmove(fabric->ring, fabric->ring + 1, size - 1);
    fabric->ring[size - 1] = first;
}

const char *fabric_gating_reason(const struct fabric *fabric, int size, const struct settings *settings,
                                 bool is_captured)
{
    if (fabric->is_staged)
        return "the route is staged";
    if (fabric->has_shared_gpu && settings->sharing == SHARING_GATED)
        return "ranks share a GPU (see SHMCCL_SHARED_GPU)";
    if (size > 1 && fabric->watchdogs && !fabric->has_stream_waits)
        return "a GPU drives a display and the driver has no stream waits";
    /* A launch that spins would keep its thread from the rest of a group, which peers may be waiting for. */
    return size > 1 && fabric->has_blocking_launches && !is_captured ? "CUDA_LAUNCH_BLOCKING is set" : NULL;
}

struct waiting fabric_choose_waiting(const struct fabric *fabric, int size, const struct settings *settings,
                                     enum route route, bool is_captured)
{
    if (fabric_gating_reason(fabric, size, settings, is_captured))
        return (struct waiting){WAIT_ON_HOST, UINT64_MAX};
    if (route_has_copies(route) && !is_captured)
        return (struct waiting){fabric->has_stream_waits ? WAIT_IN_STREAM : WAIT_ON_HOST, UINT64_MAX};
    if (size > 1 && fabric->watchdogs && !is_captured)
        return (struct waiting){WAIT_IN_STREAM, fabric->watchdogs};
    return (struct waiting){WAIT_IN_KERNEL, UINT64_MAX};
}
