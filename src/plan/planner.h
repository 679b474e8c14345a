/* Chooses a call's plan. The choice is a pure function, so all ranks make the same one without talking. */
#pragma once

#include "plan/fabric.h"
#include "plan/signature.h"

/* The most input of an LL call. */
#define HOST_LL_BYTES (8 * KIB)
#define GPU_LL_BYTES (16 * KIB)

/* `fabric` is NULL for host buffers. The signature's own algorithm, route and format are ignored. */
struct plan plan_choose(const struct signature *signature, int size, const struct fabric *fabric,
                        const struct settings *settings);

/* For stream sends and receives. On ROUTE_P2P, a pair that lacks P2P goes through mapped memory. */
struct plan plan_choose_for_messages(int size, const struct fabric *fabric, const struct settings *settings,
                                     bool is_captured);

/* The same at both ends. */
enum slot_format plan_format_for_message(shmccl_dtype dtype, uint64_t bytes, int rank, int peer, int size,
                                         const struct fabric *fabric, const struct settings *settings);

/* Every even call on the host whose input has fewer bytes than this is LL. Some with more may be. */
size_t plan_ll_below(int size, const struct settings *settings);

/* The figures of the link that the cost model goes by. */
const struct figures *plan_figures(const struct fabric *fabric, const struct settings *settings);

/* "ring over p2p, because ..." */
struct phrase plan_describe(const struct plan *plan);
