/*
 * A lower bound: each rank reads and writes its own buffer once with the library's SIMD code, and sends
 * nothing.
 */
#include "host/reduce/reduce.h"
#include "perf/peers/peer.h"

static const struct reduce_table *reduce_table;

static shmccl_status open_library(struct session *session, const shmccl_config *config)
{
    (void)config;
    reduce_table = reduce_table_find(SIMD_AUTO);
    session->version = (struct phrase){"one local pass"};
    return SHMCCL_OK;
}

static shmccl_status run(const struct operation *it)
{
    if (it->collective != COLLECTIVE_ALL_REDUCE)
        return peer_refuse(it);
    const void *sources[] = {it->send, it->send};
    reduce_table->functions[it->dtype][it->op](&(struct reduction){
        .sources = sources, .source_count = 2, .output = it->recv, .count = it->count, .divisor = 1});
    return SHMCCL_OK;
}

const struct library peer_library = {.open = open_library, .run = run};
