#include "base/parse.h"
#include "perf/peers/peer.h"
#include "tools/bench/bench.h"
#include "tools/common/output.h"

#include <stdlib.h>

bool peer_is_variant(const char *name)
{
    const char *variant = getenv("PEER_VARIANT");
    return variant && parse_is_word(variant, name);
}

shmccl_status peer_refuse(const struct operation *operation)
{
    return error_set(SHMCCL_ERR_UNSUPPORTED, "this program does not measure %s %s of %s with these options",
                     operation->is_in_place ? "an in-place" : "an out-of-place",
                     operation_traits(operation)->name, shmccl_dtype_name(operation->dtype));
}

/* The first argument is "bench", as for shmccl itself. */
int main(int argc, char **argv)
{
    if (argc < 2 || !parse_is_word(argv[1], "bench"))
        return output_error("usage: %s bench [OPTION]... [COLLECTIVE]", argv[0]);
    return bench_main(&peer_library, argc - 1, argv + 1);
}
