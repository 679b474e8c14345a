#include "tools/topo/report.h"

#include "comm/comm.h"
#include "cuda/devices.h"
#include "cuda/gpu.h"
#include "plan/ring_order.h"
#include "tools/common/isolate.h"

#include <string.h>

#define SECONDS_TO_READ 60
#define SECONDS_TO_ATTACH 120
/* No plan changes above this. */
#define LARGEST_MESSAGE ((uint64_t)1 << 40)

PRINTF_LIKE(2) static void add_note(struct survey *survey, const char *format, ...)
{
    if (survey->note_count == MOST_NOTES)
        return;
    struct text note = text_over(survey->notes[survey->note_count++], sizeof *survey->notes);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&note, format, arguments);
    va_end(arguments);
}

static shmccl_status read_with_devices(void *data)
{
    struct survey *survey = data;
    struct card cards[MACHINE_MAX_GPUS];
    int count;
    TRY(devices_list(cards, &count));
    TRY(machine_read(NULL, cards, count, &survey->machine));
    survey->has_devices = count > 0;
    return SHMCCL_OK;
}

static shmccl_status read_without_devices(void *data)
{
    struct survey *survey = data;
    return machine_read(survey->request.xml_file, NULL, 0, &survey->machine);
}

/* hwloc trusts a file's structure, and may crash on one that was edited. */
static shmccl_status read_machine(struct survey *survey)
{
    const char *file = survey->request.xml_file;
    if (!file) {
        if (isolate("the search for GPUs", SECONDS_TO_READ, read_with_devices, survey, sizeof *survey) ==
            SHMCCL_OK)
            return SHMCCL_OK;
        add_note(survey, "CUDA was left out: %s.", shmccl_last_error());
    }
    struct phrase what;
    snprintf(what.text, sizeof what.text, "hwloc, reading %s,", file ? file : "this machine");
    return isolate(what.text, SECONDS_TO_READ, read_without_devices, survey, sizeof *survey);
}

static void note_limits(struct survey *survey)
{
    const struct machine *machine = &survey->machine;
    int unseen = 0;
    bool has_speeds = false;
    for (int gpu = 0; gpu < machine->gpu_count; gpu++) {
        unseen += !machine_above(machine, gpu, PART_HOST_BRIDGE);
        has_speeds |= machine_gpu(machine, gpu)->link.gigabytes > 0;
    }
    if (machine->gpu_count == 0 && survey->request.xml_file)
        add_note(survey, "The file has no NVIDIA GPU. `lstopo --whole-io machine.xml` records all devices.");
    else if (machine->gpu_count == 0)
        add_note(survey, "There is no GPU in sight, neither through CUDA nor on the PCI bus.");
    else if (!survey->has_devices && !survey->request.xml_file)
        add_note(survey, "These GPUs are on the PCI bus, but CUDA offers none. Check the driver, "
                         "CUDA_VISIBLE_DEVICES, and that shmccl was built with CUDA.");
    if (unseen > 0)
        add_note(
            survey,
            "The PCI bus does not show %s, as happens in containers and on WSL2. Unknown paths are given "
            "as the longest that this machine can have.",
            unseen == machine->gpu_count ? "any GPU" : "every GPU");
    if (machine->is_recording && has_speeds)
        add_note(survey, "Link speeds are as they were recorded, and idle cards lower theirs.");
    if (machine->gpu_count > survey->ring_size)
        add_note(survey, "A communicator takes at most %d GPUs, so ring and plans are for the first ones.",
                 survey->ring_size);
}

/* Attaches a rank to each GPU, as a job would. */
static shmccl_status prove_fabric(void *data)
{
    struct survey *survey = data;
    int devices[SHMCCL_MAX_GPU_RANKS];
    for (int rank = 0; rank < survey->ring_size; rank++)
        devices[rank] = rank;
    shmccl_comm *comms[SHMCCL_MAX_GPU_RANKS];
    /* Small pieces keep it from pinning memory that a running job may need. */
    shmccl_config *config;
    TRY(shmccl_config_create(&config));
    shmccl_status status = shmccl_config_set(config, "piece", "4K");
    if (status == SHMCCL_OK)
        status = shmccl_comm_init_all(survey->ring_size, devices, config, comms);
    shmccl_config_destroy(config);
    TRY(status);
    survey->fabric = *gpu_fabric(comms[0]->gpu);
    survey->is_proven = true;
    for (int rank = 0; rank < survey->ring_size; rank++)
        shmccl_comm_destroy(comms[rank]);
    return SHMCCL_OK;
}

static shmccl_status find_fabric(struct survey *survey, const struct settings *settings)
{
    bool assumes_p2p = survey->request.assumes_p2p && settings->p2p;
    if (survey->has_devices && survey->ring_size > 1 && !survey->request.assumes_p2p &&
        isolate("the trial", SECONDS_TO_ATTACH, prove_fabric, survey, sizeof *survey) != SHMCCL_OK)
        add_note(survey, "A trial job on these GPUs failed: %s.", shmccl_last_error());
    if (survey->is_proven)
        return SHMCCL_OK;

    if (survey->ring_size > 1)
        add_note(survey, "Ring and plans assume %s.",
                 assumes_p2p ? "that P2P is proven for every pair"
                             : "that there is no P2P; --assume-p2p shows the other case");
    survey->fabric.has_stream_waits = true;
    survey->fabric.is_staged = settings->route == ROUTE_STAGED;
    for (int gpu = 0; assumes_p2p && gpu < survey->ring_size; gpu++)
        survey->fabric.p2p[gpu] = all_ranks(survey->ring_size) & ~rank_bit(gpu);
    struct ring_links links = ring_links_of(&survey->machine, survey->fabric.p2p);
    return ring_order(&links, survey->fabric.ring);
}

static struct plan plan_for(const struct survey *survey, const struct settings *settings, uint64_t count)
{
    struct signature signature = {
        .kind.is = {.collective = COLLECTIVE_ALL_REDUCE, .dtype = survey->request.dtype, .op = SHMCCL_SUM},
        .count = count,
    };
    return plan_choose(&signature, survey->plan_ranks, survey->plans_for_host ? NULL : &survey->fabric,
                       settings);
}

/* A plan holds for one stretch of sizes, so bisection finds where it ends. */
static void find_plans(struct survey *survey, const struct settings *settings)
{
    survey->plans_for_host = survey->ring_size < 2;
    survey->plan_ranks = survey->plans_for_host ? 2 : survey->ring_size;
    size_t element = shmccl_dtype_size(survey->request.dtype);
    uint64_t end = LARGEST_MESSAGE / element;
    for (uint64_t count = 1; count < end && survey->range_count < MOST_PLAN_RANGES; count++) {
        struct plan plan = plan_for(survey, settings, count);
        for (uint64_t beyond = end; count + 1 < beyond;) {
            uint64_t middle = (count + beyond) / 2;
            struct plan other = plan_for(survey, settings, middle);
            if (strcmp(plan_describe(&plan).text, plan_describe(&other).text) == 0)
                count = middle;
            else
                beyond = middle;
        }
        survey->ranges[survey->range_count++] =
            (struct plan_range){count + 1 == end ? UINT64_MAX : count * element, plan};
    }
}

shmccl_status survey_make(struct survey *survey)
{
    struct settings settings;
    TRY(settings_resolve(NULL, &settings));
    TRY(read_machine(survey));
    survey->ring_size = (int)smaller(survey->machine.gpu_count, SHMCCL_MAX_GPU_RANKS);
    note_limits(survey);
    TRY(find_fabric(survey, &settings));
    find_plans(survey, &settings);
    return SHMCCL_OK;
}
