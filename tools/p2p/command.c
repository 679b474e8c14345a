/* `shmccl p2p` */
#include "tools/commands.h"
#include "tools/common/isolate.h"
#include "tools/common/links/measure.h"
#include "tools/common/options.h"
#include "tools/common/output.h"
#include "tools/p2p/show.h"

#include <limits.h>
#include <stdlib.h>

#define DEFAULT_ELEMENTS 40000000
#define SIMULATED_ELEMENTS 4096

struct choices {
    bool reads;
    bool by_kernel;
    int elements;
    int ranks;
};

static void add_with_and_without_p2p(struct link_matrices *links, enum quantity quantity,
                                     const struct choices *choices)
{
    links_add_matrix(links, (struct matrix_kind){.quantity = quantity});
    if (links->medium == MEDIUM_SHARED_MEMORY)
        return;
    links_add_matrix(links, (struct matrix_kind){quantity, .has_p2p = true, .by_kernel = choices->by_kernel});
    if (choices->reads && quantity != BOTH_WAYS)
        links_add_matrix(links, (struct matrix_kind){quantity, .has_p2p = true, .reads = true,
                                                     .by_kernel = choices->by_kernel});
}

static void lay_out(struct link_matrices *links, const struct choices *choices)
{
    int gpus = links->inventory.count;
    int elements = links->inventory.is_simulated ? SIMULATED_ELEMENTS : DEFAULT_ELEMENTS;
    links->medium = gpus == 0 ? MEDIUM_SHARED_MEMORY : choices->ranks ? MEDIUM_ONE_GPU : MEDIUM_GPUS;
    links->size = choices->ranks ? choices->ranks : gpus ? gpus : 2;
    links->bytes = (choices->elements ? choices->elements : elements) * sizeof(int32_t);
    for (enum quantity quantity = ONE_WAY; quantity <= LATENCY; quantity++)
        add_with_and_without_p2p(links, quantity, choices);
    if (gpus > 0)
        links_add_matrix(links, (struct matrix_kind){.quantity = HOST_LINK_ALONE});
    if (gpus > 1 && links->medium == MEDIUM_GPUS)
        links_add_matrix(links, (struct matrix_kind){.quantity = HOST_LINK_TOGETHER});
}

int p2p_command(int argc, char **argv)
{
    static struct link_matrices links;
    struct choices choices = {0};
    uint64_t timeout = UINT64_C(20000000000);
    bool wants_json = false;
    const struct command_option options[] = {
        {"p2p_read", NULL, "Add matrices in which a GPU reads from its peer.", .flag = &choices.reads},
        {"sm_copy", NULL, "Copy over P2P with a kernel, in place of a copy engine.",
         .flag = &choices.by_kernel},
        {"numElems", "N", "The 4-byte integers in each copy. Default: 40000000.", .number = &choices.elements,
         .least = 1, .most = INT_MAX},
        {"ranks", "N", "Measure between N ranks on the first GPU, or, with no GPU, between N processes.",
         .number = &choices.ranks, .least = 2, .most = LINK_RANKS},
        {"timeout", "TIME", "When a transfer counts as hung. Default: 20 s.", .nanoseconds = &timeout},
        {"json", NULL, "Print JSON.", .flag = &wants_json},
        {0},
    };
    const struct usage usage = {
        .command = "p2p",
        .description = "Measures bandwidth and latency between all GPUs, in the layout of NVIDIA's "
                       "p2pBandwidthLatencyTest, and each GPU's link to the host. It verifies the data, and "
                       "names a pair that corrupts it or hangs; the exit status is then 1.",
        .example = "shmccl p2p --sm_copy --numElems=1000000",
        .options = options,
    };
    options_parse(&usage, argc, argv);
    if (timeout == 0)
        options_refuse(&usage, "--timeout must be above 0");
    links.timeout = (double)timeout * 1e-9;
    if (isolate("the search for GPUs", SECONDS_TO_START_CUDA, inventory_read, &links.inventory,
                sizeof links.inventory) != SHMCCL_OK)
        return output_error("%s; see `shmccl doctor`", shmccl_last_error());

    lay_out(&links, &choices);
    if (!wants_json)
        show_devices(&links);
    shmccl_status status = links_measure(&links);
    /* What was measured before a failure is still worth seeing. */
    bool has_results = status == SHMCCL_OK || links.fault_count > 0;
    if (has_results && !wants_json)
        show_results(&links);
    if (has_results && wants_json && output_json(show_json(&links)) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    if (status != SHMCCL_OK)
        return output_error("%s; if memory is short, lower --numElems", shmccl_last_error());
    return links.fault_count ? EXIT_FAILURE : EXIT_SUCCESS;
}
