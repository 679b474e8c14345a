/* Opens the peers' inboxes: through CUDA IPC, or as plain pointers within one process. */
#include "cuda/runtime/context.h"
#include "cuda/runtime/deferred_free.h"

#include <string.h>

/* A smaller allocation may share its block with others, and an export would expose those too. */
#define SLAB_GRAIN_BYTES (2 * MIB)

struct offer {
    uint64_t claims; /* the peers that this rank may be able to reach */
    char *slab;
    bool has_handle;
    cudaIpcMemHandle_t handle;
};

static bool is_local(const struct gpu *gpu, int peer)
{
    return gpu->cards[peer].process == gpu->team->process;
}

static bool is_same_card(const struct rank_card *card, const char *uuid)
{
    return memcmp(card->uuid, uuid, sizeof card->uuid) == 0;
}

/* The driver cannot be asked about a card that is hidden from this process: opening its handle will tell. */
static uint64_t find_claims(const struct gpu *gpu)
{
    uint64_t claims = all_ranks(gpu->team->size) & ~rank_bit(gpu->team->rank);
    for (int device = 0; device < shmccl_device_count(); device++) {
        struct cudaDeviceProp properties;
        int can_access = 0;
        if (device == gpu->device || cudaGetDeviceProperties(&properties, device) != cudaSuccess ||
            (cudaDeviceCanAccessPeer(&can_access, gpu->device, device) == cudaSuccess && can_access))
            continue;
        for (int peer = 0; peer < gpu->team->size; peer++)
            if (is_same_card(&gpu->cards[peer], properties.uuid.bytes))
                claims &= ~rank_bit(peer);
    }
    return claims;
}

static void explain(const struct gpu *gpu, const char *call, cudaError_t error)
{
    log_write(&gpu->team->logger, LOG_INFO, "%s failed (%s), so host memory stands in for that P2P", call,
              cudaGetErrorString(error));
}

static struct offer make_offer(struct gpu *gpu)
{
    struct offer offer = {.claims = gpu->team->settings.p2p ? find_claims(gpu) : 0};
    if (!offer.claims)
        return offer;
    size_t bytes =
        round_up(slab_flags_bytes(gpu->team->size) + gpu->team->size * inbox_bytes(gpu), SLAB_GRAIN_BYTES);
    cudaError_t error = cudaMalloc((void **)&offer.slab, bytes);
    if (error != cudaSuccess) {
        explain(gpu, "cudaMalloc", error);
        return (struct offer){0};
    }
    gpu->peers.slab = offer.slab;
    bool needs_handle = false;
    for (int peer = 0; peer < gpu->team->size; peer++)
        needs_handle |= (offer.claims & rank_bit(peer)) && !is_local(gpu, peer);
    error = needs_handle ? cudaIpcGetMemHandle(&offer.handle, offer.slab) : cudaSuccess;
    offer.has_handle = needs_handle && error == cudaSuccess;
    if (error != cudaSuccess)
        explain(gpu, "cudaIpcGetMemHandle", error);
    return offer;
}

/* NULL if it cannot be opened. */
static char *open_offer(struct gpu *gpu, int peer, const struct offer *offer)
{
    if (is_local(gpu, peer)) {
        int device = gpu->cards[peer].device;
        cudaError_t error = device == gpu->device ? cudaSuccess : cudaDeviceEnablePeerAccess(device, 0);
        gpu->peers.enabled |= device != gpu->device && error == cudaSuccess ? rank_bit(peer) : 0;
        if (error == cudaSuccess || error == cudaErrorPeerAccessAlreadyEnabled)
            return offer->slab;
        explain(gpu, "cudaDeviceEnablePeerAccess", error);
        return NULL;
    }
    void *opened = NULL;
    cudaError_t error = offer->has_handle
                            ? cudaIpcOpenMemHandle(&opened, offer->handle, cudaIpcMemLazyEnablePeerAccess)
                            : cudaSuccess;
    if (error != cudaSuccess)
        explain(gpu, "cudaIpcOpenMemHandle", error);
    return error == cudaSuccess ? opened : NULL;
}

static void close_all_but(struct gpu *gpu, uint64_t kept)
{
    for (int peer = 0; peer < gpu->team->size; peer++) {
        if (!gpu->peers.opened[peer] || (kept & rank_bit(peer)))
            continue;
        if (!is_local(gpu, peer))
            cudaIpcCloseMemHandle(gpu->peers.opened[peer]);
        gpu->peers.opened[peer] = NULL;
    }
}

/* Each rank gives a mask of peers. fabric.p2p becomes the pairs that named each other. */
static shmccl_status agree(struct gpu *gpu, uint64_t mine, uint64_t *masks)
{
    TRY(bootstrap_all_gather(gpu->team, ATTACH_ACTIVITY, &mine, sizeof mine, masks));
    for (int rank = 0; rank < gpu->team->size; rank++) {
        gpu->fabric.p2p[rank] = 0;
        for (int peer = 0; peer < gpu->team->size; peer++)
            if ((masks[rank] & rank_bit(peer)) && (masks[peer] & rank_bit(rank)))
                gpu->fabric.p2p[rank] |= rank_bit(peer);
    }
    return SHMCCL_OK;
}

static shmccl_status open_claimed(struct gpu *gpu)
{
    struct team *team = gpu->team;
    struct offer mine = make_offer(gpu);
    struct offer offers[GPU_RANKS];
    atomic_store(lane_counter(gpu->staging.lane, team->rank, STREAM_HOLDS_IMPORTS), 1);
    gpu->peers.holders = mine.claims;
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, &mine, sizeof mine, offers));

    uint64_t opened = 0;
    struct kernel_route *route = &gpu->routes[ROUTE_P2P];
    for (int peer = 0; peer < team->size; peer++) {
        if ((mine.claims & rank_bit(peer)) && (offers[peer].claims & rank_bit(team->rank)))
            gpu->peers.opened[peer] = open_offer(gpu, peer, &offers[peer]);
        if (!gpu->peers.opened[peer])
            continue;
        opened |= rank_bit(peer);
        route->flags_from[peer] = gpu->peers.slab + slab_flags_bytes(peer);
        route->flags_to[peer] = gpu->peers.opened[peer] + slab_flags_bytes(team->rank);
        route->from[peer] = gpu->peers.slab + slab_flags_bytes(team->size) + peer * inbox_bytes(gpu);
        route->to[peer] =
            gpu->peers.opened[peer] + slab_flags_bytes(team->size) + team->rank * inbox_bytes(gpu);
    }
    uint64_t masks[GPU_RANKS];
    return agree(gpu, opened, masks);
}

/* One warning for the whole job. */
static void warn_of_lies(const struct gpu *gpu, const uint64_t *claimed, const uint64_t *whole)
{
    char buffer[ERROR_TEXT_BYTES / 2];
    struct text pairs = text_over(buffer, sizeof buffer);
    for (int reader = 0; reader < gpu->team->size; reader++)
        if (claimed[reader] & ~whole[reader])
            text_add(&pairs, "%sfrom %s to rank %d", pairs.length ? "; " : "",
                     phrase_ranks(claimed[reader] & ~whole[reader]).text, reader);
    if (pairs.length > 0 && gpu->team->rank == 0)
        log_write(
            &gpu->team->logger, LOG_WARN,
            "the driver claims P2P, but test data did not arrive intact (%s). Those pairs go through host "
            "memory instead. The usual causes are an IOMMU, PCIe ACS or a patched driver",
            buffer);
}

static shmccl_status prove(struct gpu *gpu)
{
    struct fabric claimed = gpu->fabric;
    uint64_t any = 0;
    for (int rank = 0; rank < gpu->team->size; rank++)
        any |= claimed.p2p[rank];
    if (!any)
        return SHMCCL_OK;
    struct proof proof;
    uint64_t whole[GPU_RANKS];
    /* The flags in the new slabs need their first values. */
    TRY(staging_reset(gpu));
    TRY(probe_route(gpu, ROUTE_P2P, claimed.p2p[gpu->team->rank], &proof));
    TRY(agree(gpu, proof.intact, whole));
    warn_of_lies(gpu, claimed.p2p, whole);
    return SHMCCL_OK;
}

/* Left enabled, a broken link would also carry the program's own copies, which went through the host before.
 */
static void disable_unproven(const struct gpu *gpu, uint64_t proven)
{
    for (int peer = 0; peer < gpu->team->size; peer++) {
        bool is_needed = false;
        for (int rank = 0; rank < gpu->team->size; rank++)
            is_needed |= (proven & rank_bit(rank)) && is_same_card(&gpu->cards[rank], gpu->cards[peer].uuid);
        if ((gpu->peers.enabled & rank_bit(peer)) && !is_needed)
            cudaDeviceDisablePeerAccess(gpu->cards[peer].device);
    }
}

shmccl_status peers_open(struct gpu *gpu)
{
    TRY(open_claimed(gpu));
    TRY(prove(gpu));
    uint64_t proven = gpu->fabric.p2p[gpu->team->rank];
    close_all_but(gpu, proven);
    disable_unproven(gpu, proven);
    TRY(bootstrap_all_gather(gpu->team, ATTACH_ACTIVITY, NULL, 0, NULL));
    gpu->peers.holders = proven;
    if (!proven && gpu->peers.slab) {
        CUDA_TRY(cudaFree(gpu->peers.slab));
        gpu->peers.slab = NULL;
    }
    return SHMCCL_OK;
}

void peers_close(struct gpu *gpu)
{
    close_all_but(gpu, 0);
    if (gpu->staging.lane.start)
        atomic_store(lane_counter(gpu->staging.lane, gpu->team->rank, STREAM_HOLDS_IMPORTS), 0);
    deferred_free_inboxes(gpu);
}
