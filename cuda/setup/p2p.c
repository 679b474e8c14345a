#include "cuda/setup/p2p.h"

#include "cuda/runtime/deferred_free.h"
#include "cuda/setup/agree.h"

#include <string.h>

/* A smaller allocation may share its block with others, and an export would expose those too. */
#define EXPORT_GRAIN_BYTES (2 * MIB)

/* As a flag, this is far from the counters' first values. */
#define UNWRITTEN_FLAG_BYTE 0x55

/* A writer has flags for its collectives, and behind them flags for its messages. */
static size_t flags_offset(int writer)
{
    return 2 * P2P_FLAGS_BYTES * writer;
}

/* An inbox mirrors its writer's kernel outbox, and then has the slots for that writer's messages. */
static size_t inbox_offset(const struct gpu_context *context, int writer)
{
    return flags_offset(context->team->size) +
           writer * (kernel_outbox_bytes(&context->staging) + connection_bytes(context));
}

struct offer {
    uint64_t claims; /* the peers that this rank may be able to reach */
    char *memory;
    bool has_handle;
    cudaIpcMemHandle_t handle;
};

static bool is_local(const struct p2p *p2p, int peer)
{
    return p2p->cards[peer].process == p2p->context->team->process;
}

static bool is_same_card(const struct rank_card *card, const char *uuid)
{
    return memcmp(card->uuid, uuid, sizeof card->uuid) == 0;
}

/* The driver cannot be asked about a card that is hidden from this process: opening its handle will tell. */
static uint64_t find_claims(const struct p2p *p2p)
{
    uint64_t claims = all_ranks(p2p->context->team->size) & ~rank_bit(p2p->context->team->rank);
    for (int device = 0; device < shmccl_device_count(); device++) {
        struct cudaDeviceProp properties;
        int can_access = 0;
        if (device == p2p->context->device || cudaGetDeviceProperties(&properties, device) != cudaSuccess ||
            (cudaDeviceCanAccessPeer(&can_access, p2p->context->device, device) == cudaSuccess && can_access))
            continue;
        for (int peer = 0; peer < p2p->context->team->size; peer++)
            if (is_same_card(&p2p->cards[peer], properties.uuid.bytes))
                claims &= ~rank_bit(peer);
    }
    return claims;
}

static void explain(const struct p2p *p2p, const char *call, cudaError_t error)
{
    log_write(&p2p->context->team->logger, LOG_INFO, "%s failed (%s), so host memory stands in for that P2P",
              call, cudaGetErrorString(error));
}

static size_t exported_bytes(const struct gpu_context *context)
{
    return round_up(inbox_offset(context, context->team->size), EXPORT_GRAIN_BYTES);
}

static struct offer make_offer(struct p2p *p2p)
{
    struct offer offer = {.claims = p2p->context->team->settings.p2p ? find_claims(p2p) : 0};
    if (!offer.claims)
        return offer;
    cudaError_t error = context_allocate(p2p->context, (void **)&offer.memory, exported_bytes(p2p->context));
    if (error != cudaSuccess) {
        explain(p2p, "cudaMalloc", error);
        return (struct offer){0};
    }
    p2p->exported = offer.memory;
    bool needs_handle = false;
    for (int peer = 0; peer < p2p->context->team->size; peer++)
        needs_handle |= (offer.claims & rank_bit(peer)) && !is_local(p2p, peer);
    error = needs_handle ? cudaIpcGetMemHandle(&offer.handle, offer.memory) : cudaSuccess;
    offer.has_handle = needs_handle && error == cudaSuccess;
    if (error != cudaSuccess)
        explain(p2p, "cudaIpcGetMemHandle", error);
    return offer;
}

/* NULL if it cannot be opened. */
static char *open_offer(struct p2p *p2p, int peer, const struct offer *offer)
{
    if (is_local(p2p, peer)) {
        int device = p2p->cards[peer].device;
        cudaError_t error =
            device == p2p->context->device ? cudaSuccess : cudaDeviceEnablePeerAccess(device, 0);
        p2p->enabled |= device != p2p->context->device && error == cudaSuccess ? rank_bit(peer) : 0;
        if (error == cudaSuccess || error == cudaErrorPeerAccessAlreadyEnabled)
            return offer->memory;
        explain(p2p, "cudaDeviceEnablePeerAccess", error);
        return NULL;
    }
    void *opened = NULL;
    cudaError_t error = offer->has_handle
                            ? cudaIpcOpenMemHandle(&opened, offer->handle, cudaIpcMemLazyEnablePeerAccess)
                            : cudaSuccess;
    if (error != cudaSuccess)
        explain(p2p, "cudaIpcOpenMemHandle", error);
    return error == cudaSuccess ? opened : NULL;
}

static void close_all_but(struct p2p *p2p, uint64_t kept)
{
    for (int peer = 0; peer < p2p->context->team->size; peer++) {
        if (!p2p->imported[peer] || (kept & rank_bit(peer)))
            continue;
        if (!is_local(p2p, peer))
            cudaIpcCloseMemHandle(p2p->imported[peer]);
        p2p->imported[peer] = NULL;
    }
}

/* Each rank gives a mask of peers. `masks` gets them all, and `pairs` those that named each other. */
static shmccl_status agree(struct team *team, uint64_t mine, uint64_t *masks, uint64_t *pairs)
{
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, &mine, sizeof mine, masks));
    for (int rank = 0; rank < team->size; rank++) {
        pairs[rank] = 0;
        for (int peer = 0; peer < team->size; peer++)
            if ((masks[rank] & rank_bit(peer)) && (masks[peer] & rank_bit(rank)))
                pairs[rank] |= rank_bit(peer);
    }
    return SHMCCL_OK;
}

shmccl_status p2p_open(struct p2p *p2p, uint64_t *pairs)
{
    struct gpu_context *context = p2p->context;
    struct team *team = context->team;
    struct offer mine = make_offer(p2p);
    struct offer offers[GPU_RANKS];
    atomic_store(lane_counter(context->staging.lane, team->rank, STREAM_HOLDS_IMPORTS), 1);
    p2p->holders = mine.claims;
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, &mine, sizeof mine, offers));

    uint64_t opened = 0;
    struct kernel_p2p *addresses = &context->p2p;
    for (int peer = 0; peer < team->size; peer++) {
        if ((mine.claims & rank_bit(peer)) && (offers[peer].claims & rank_bit(team->rank)))
            p2p->imported[peer] = open_offer(p2p, peer, &offers[peer]);
        if (!p2p->imported[peer])
            continue;
        opened |= rank_bit(peer);
        addresses->local_flags[peer] = p2p->exported + flags_offset(peer);
        addresses->remote_flags[peer] = p2p->imported[peer] + flags_offset(team->rank);
        addresses->inboxes.local[peer] = p2p->exported + inbox_offset(context, peer);
        addresses->inboxes.remote[peer] = p2p->imported[peer] + inbox_offset(context, team->rank);
    }
    uint64_t masks[GPU_RANKS];
    TRY(agree(team, opened, masks, pairs));
    addresses->inboxes.peers = pairs[team->rank];
    return SHMCCL_OK;
}

shmccl_status p2p_reset_flags(const struct p2p *p2p, cudaStream_t stream)
{
    size_t bytes = flags_offset(p2p->context->team->size);
    return p2p->exported ? CUDA_CHECK(cudaMemsetAsync(p2p->exported, UNWRITTEN_FLAG_BYTE, bytes, stream))
                         : SHMCCL_OK;
}

/* One warning for the whole job. */
static void warn_of_broken_links(const struct team *team, const uint64_t *claimed, const uint64_t *intact)
{
    char buffer[ERROR_TEXT_BYTES / 2];
    struct text pairs = text_over(buffer, sizeof buffer);
    for (int reader = 0; reader < team->size; reader++)
        if (claimed[reader] & ~intact[reader])
            text_add(&pairs, "%sfrom %s to rank %d", pairs.length ? "; " : "",
                     phrase_ranks(claimed[reader] & ~intact[reader]).text, reader);
    if (pairs.length > 0 && team->rank == 0)
        log_write(
            &team->logger, LOG_WARN,
            "the driver claims P2P, but test data did not arrive intact (%s). Those pairs go through host "
            "memory instead. The usual causes are an IOMMU, PCIe ACS or a patched driver",
            buffer);
}

/* With peer access on, the program's own copies would take the broken link too, instead of the host. */
static void disable_unproven(const struct p2p *p2p, uint64_t proven)
{
    for (int peer = 0; peer < p2p->context->team->size; peer++) {
        bool is_needed = false;
        for (int rank = 0; rank < p2p->context->team->size; rank++)
            is_needed |= (proven & rank_bit(rank)) && is_same_card(&p2p->cards[rank], p2p->cards[peer].uuid);
        if ((p2p->enabled & rank_bit(peer)) && !is_needed)
            cudaDeviceDisablePeerAccess(p2p->cards[peer].device);
    }
}

shmccl_status p2p_keep_proven(struct p2p *p2p, const uint64_t *pairs, uint64_t intact)
{
    struct gpu_context *context = p2p->context;
    uint64_t intacts[GPU_RANKS];
    TRY(agree(context->team, intact, intacts, context->fabric.p2p));
    warn_of_broken_links(context->team, pairs, intacts);
    uint64_t proven = context->p2p.inboxes.peers = context->fabric.p2p[context->team->rank];
    close_all_but(p2p, proven);
    disable_unproven(p2p, proven);
    TRY(attach_barrier(context->team));
    p2p->holders = proven;
    if (!proven && p2p->exported) {
        CUDA_TRY(cudaFree(p2p->exported));
        p2p->exported = NULL;
        context->device_bytes -= exported_bytes(context);
    }
    return SHMCCL_OK;
}

void p2p_close(struct p2p *p2p)
{
    const struct gpu_context *context = p2p->context;
    uint64_t other_processes = 0;
    for (int peer = 0; peer < context->team->size; peer++)
        other_processes |= is_local(p2p, peer) ? 0 : rank_bit(peer);
    close_all_but(p2p, 0);
    if (context->staging.host)
        atomic_store(lane_counter(context->staging.lane, context->team->rank, STREAM_HOLDS_IMPORTS), 0);
    deferred_free_exported(context, p2p->exported, p2p->holders, other_processes);
}
