/*
 * LL calls: each rank writes what its peers need before its header, and reads what it needs after theirs.
 *
 * A payload of a few words shares the header's cache line. A longer one has two buffers, like the header. Two
 * ranks trade theirs after every call, for the reason in plan/placement.h: the buffer that a rank writes in
 * call n + 1 is the one that it has itself finished reading in call n. So a rank never reads its own payload.
 */
#pragma once

#include "host/collective/state.h"

#include <string.h>

#define INLINE_PAYLOAD_BYTES (CPU_LINE_BYTES - sizeof(struct header))

static inline char *ll_payload(const struct host *host, int writer, size_t bytes)
{
    if (bytes <= INLINE_PAYLOAD_BYTES)
        return (char *)(host_header(host, writer) + 1);
    if (host->size == 2)
        return (char *)lane_header(host->lane, writer ^ (int)(host->sequence % 2), 0) + LINE_BYTES;
    return (char *)host_header(host, writer) + LINE_BYTES;
}

static inline void ll_post(const struct host *host, const struct call *call)
{
    enum collective collective = call->signature.kind.collective;
    if (!call->input) {
        for (int word = 0; collective == COLLECTIVE_BARRIER && call->bytes > 0 && word < LABEL_WORDS; word++)
            word_store(watch_label(host->lane, host->rank, host->sequence) + word, call->label[word]);
    } else if (collective_traits[collective].input.per_rank) {
        /* The shards in order, without this rank's own. */
        size_t before = host->rank * call->bytes;
        size_t bytes = (host->size - 1) * call->bytes;
        char *payload = ll_payload(host, host->rank, bytes);
        memcpy(payload, call->input, before);
        memcpy(payload + before, call->input + before + call->bytes, bytes - before);
    } else {
        memcpy(ll_payload(host, host->rank, call->bytes), call->input, call->bytes);
    }
}

/* What `writer` has for this rank. */
static inline const char *ll_source(const struct host *host, const struct call *call, int writer)
{
    bool is_per_rank = collective_traits[call->signature.kind.collective].input.per_rank;
    if (writer == host->rank)
        return call->input + (is_per_rank ? writer * call->bytes : 0);
    if (!is_per_rank)
        return ll_payload(host, writer, call->bytes);
    return ll_payload(host, writer, (host->size - 1) * call->bytes) +
           (host->rank - (host->rank > writer)) * call->bytes;
}

static inline void ll_copy(char *output, const char *source, size_t bytes)
{
    if (output != source)
        memcpy(output, source, bytes);
}

static inline void ll_take(const struct host *host, const struct call *call)
{
    struct call_kind kind = call->signature.kind;
    const struct collective_traits *traits = &collective_traits[kind.collective];
    if (!call->output)
        return;
    if (traits->reduces) {
        const void *sources[SHMCCL_MAX_RANKS];
        union factor factors[SHMCCL_MAX_RANKS];
        for (int rank = 0; rank < host->size; rank++) {
            sources[rank] = ll_source(host, call, rank);
            if (kind.op == OP_SCALED_SUM)
                factors[rank].bits = word_load(&host_header(host, rank)->factor);
            /* The reduction alone would have only a few of the peers' lines in flight at a time. */
            for (size_t offset = 0; rank != host->rank && offset < call->bytes; offset += CPU_LINE_BYTES)
                __builtin_prefetch((const char *)sources[rank] + offset);
        }
        reduce_run(host->reduce_table, kind.dtype, kind.op,
                   &(struct reduction){sources, host->size, call->output, NULL, call->signature.count,
                                       host->size, factors});
    } else if (traits->input.root_only) {
        ll_copy(call->output, ll_source(host, call, kind.root), call->bytes);
    } else {
        for (int rank = 0; rank < host->size; rank++)
            ll_copy(call->output + rank * call->bytes, ll_source(host, call, rank), call->bytes);
    }
}
