#include "tools/topo/report.h"

#include "base/parse.h"
#include "comm/comm.h"
#include "cuda/devices.h"
#include "cuda/gpu.h"
#include "plan/ring_order.h"
#include "tools/common/isolate.h"
#include "tools/common/loop/memory.h"

#include <stdlib.h>
#include <string.h>

#define SECONDS_TO_READ 60
#define SECONDS_TO_ATTACH 120
/* No plan changes above this. */
#define LARGEST_MESSAGE ((uint64_t)1 << 40)
/* The last range has no end, so its time is predicted for this size, or the first double of it that it holds.
 */
#define USUAL_LARGE_MESSAGE (25 * MIB)
/* Sizes are tried at steps of this share of the size. */
#define STEP_DIVISOR 8

PRINTF_LIKE(2) static void add_note(struct topo_report *report, const char *format, ...)
{
    if (report->note_count == MOST_NOTES)
        return;
    struct text note = text_over(report->notes[report->note_count++], sizeof *report->notes);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&note, format, arguments);
    va_end(arguments);
}

static shmccl_status read_with_devices(void *data)
{
    struct topo_report *report = data;
    struct card cards[MACHINE_MAX_GPUS];
    int count;
    TRY(devices_list(cards, &count));
    TRY(machine_read(NULL, cards, count, &report->machine));
    report->has_devices = count > 0;
    return SHMCCL_OK;
}

static shmccl_status read_without_devices(void *data)
{
    struct topo_report *report = data;
    return machine_read(report->request.xml_file, NULL, 0, &report->machine);
}

/* hwloc trusts a file's structure, and may crash on one that was edited. */
static shmccl_status read_machine(struct topo_report *report)
{
    const char *file = report->request.xml_file;
    if (!file) {
        if (isolate("the search for GPUs", SECONDS_TO_READ, read_with_devices, report, sizeof *report) ==
            SHMCCL_OK)
            return SHMCCL_OK;
        add_note(report, "CUDA was left out: %s.", shmccl_last_error());
    }
    struct phrase what;
    snprintf(what.text, sizeof what.text, "hwloc, reading %s,", file ? file : "this machine");
    return isolate(what.text, SECONDS_TO_READ, read_without_devices, report, sizeof *report);
}

static void note_limits(struct topo_report *report)
{
    const struct machine *machine = &report->machine;
    int unseen = 0;
    bool has_speeds = false;
    for (int gpu = 0; gpu < machine->gpu_count; gpu++) {
        unseen += !machine_above(machine, gpu, PART_HOST_BRIDGE);
        has_speeds |= machine_gpu(machine, gpu)->link.gigabytes > 0;
    }
    if (machine->gpu_count == 0 && report->request.xml_file)
        add_note(report, "The file has no NVIDIA GPU. `lstopo --whole-io machine.xml` records all devices.");
    else if (machine->gpu_count == 0)
        add_note(report, "There is no GPU in sight, neither through CUDA nor on the PCI bus.");
    else if (!report->has_devices && !report->request.xml_file)
        add_note(report, "These GPUs are on the PCI bus, but CUDA offers none. Check the driver, "
                         "CUDA_VISIBLE_DEVICES, and that shmccl was built with CUDA.");
    if (unseen > 0)
        add_note(
            report,
            "The PCI bus does not show %s, as happens in containers and on WSL2. Unknown paths are given "
            "as the longest that this machine can have.",
            unseen == machine->gpu_count ? "any GPU" : "every GPU");
    if (machine->is_recording && has_speeds)
        add_note(report, "Link speeds are as they were recorded, and idle cards lower theirs.");
    if (machine->gpu_count > report->ring_size)
        add_note(report, "A communicator takes at most %d GPUs, so ring and plans are for the first ones.",
                 report->ring_size);
}

/* Attaches a rank to each GPU, as a job would. */
static shmccl_status prove_fabric(void *data)
{
    struct topo_report *report = data;
    int devices[SHMCCL_MAX_GPU_RANKS];
    for (int rank = 0; rank < report->ring_size; rank++)
        devices[rank] = rank;
    shmccl_comm *comms[SHMCCL_MAX_GPU_RANKS];
    /* Small chunks keep it from pinning memory that a running job may need, but would spoil the figures. */
    bool is_small = report->figure_source != FIGURES_MEASURED;
    shmccl_config *config;
    TRY(shmccl_config_create(&config));
    shmccl_status status = is_small ? shmccl_config_set(config, "piece", "4K") : SHMCCL_OK;
    if (status == SHMCCL_OK)
        status = shmccl_comm_init_all(report->ring_size, devices, config, comms);
    shmccl_config_destroy(config);
    TRY(status);
    report->fabric = *gpu_fabric(comms[0]->gpu);
    if (is_small)
        report->fabric.kernel_frame_bytes = 0;
    report->is_proven = true;
    for (int rank = 0; rank < report->ring_size; rank++)
        shmccl_comm_destroy(comms[rank]);
    return SHMCCL_OK;
}

static shmccl_status find_fabric(struct topo_report *report, const struct settings *settings)
{
    bool assumes_p2p = report->request.assumes_p2p && settings->p2p;
    if (report->has_devices && report->ring_size > 1 && !report->request.assumes_p2p &&
        isolate("the trial", SECONDS_TO_ATTACH, prove_fabric, report, sizeof *report) != SHMCCL_OK)
        add_note(report, "A trial job on these GPUs failed: %s.", shmccl_last_error());
    if (report->is_proven)
        return SHMCCL_OK;

    if (report->ring_size > 1)
        add_note(report, "Ring and plans assume %s.",
                 assumes_p2p ? "that P2P is proven for every pair"
                             : "that there is no P2P; --assume-p2p shows the other case");
    report->fabric.has_stream_waits = true;
    report->fabric.is_staged = settings->route == ROUTE_STAGED;
    for (int gpu = 0; assumes_p2p && gpu < report->ring_size; gpu++)
        report->fabric.p2p[gpu] = all_ranks(report->ring_size) & ~rank_bit(gpu);
    struct ring_links links = ring_links_of(&report->machine, report->fabric.p2p);
    return ring_order(&links, report->fabric.ring);
}

static struct plan plan_for(const struct topo_report *report, const struct settings *settings, uint64_t count)
{
    struct signature signature = {
        .kind = {.collective = COLLECTIVE_ALL_REDUCE, .dtype = report->request.dtype, .op = SHMCCL_SUM},
        .count = count,
    };
    return plan_choose(&signature, report->plan_ranks, report->plans_for_host ? NULL : &report->fabric,
                       settings);
}

static bool has_plan(const struct topo_report *report, const struct settings *settings, uint64_t count,
                     const struct plan *plan)
{
    struct plan other = plan_for(report, settings, count);
    return strcmp(plan_describe(plan).text, plan_describe(&other).text) == 0;
}

/* A plan may come back at larger sizes, so small steps find where it first ends, and bisection the exact
 * count. */
static uint64_t find_last_count(const struct topo_report *report, const struct settings *settings,
                                uint64_t count, uint64_t end)
{
    struct plan plan = plan_for(report, settings, count);
    for (uint64_t beyond = end; count + 1 < beyond;) {
        uint64_t next = smaller(count + count / STEP_DIVISOR + 1, (count + beyond) / 2);
        if (has_plan(report, settings, next, &plan))
            count = next;
        else
            beyond = next;
    }
    return count;
}

static void find_plans(struct topo_report *report, const struct settings *settings)
{
    report->plans_for_host = report->ring_size < 2;
    report->plan_ranks = report->plans_for_host ? 2 : report->ring_size;
    size_t element = shmccl_dtype_size(report->request.dtype);
    uint64_t end = LARGEST_MESSAGE / element;
    for (uint64_t first = 1, last; first < end && report->range_count < MOST_PLAN_RANGES; first = last + 1) {
        last = find_last_count(report, settings, first, end);
        bool is_open = last + 1 == end;
        uint64_t sample = is_open ? USUAL_LARGE_MESSAGE / element : last;
        while (sample < first)
            sample *= 2;
        report->ranges[report->range_count++] = (struct plan_range){
            is_open ? UINT64_MAX : last * element, sample * element, plan_for(report, settings, sample)};
    }
}

/* The parsed setting does not tell "off" from a list of the typical figures. */
static enum figure_source source_asked_for(const struct settings *settings)
{
    const char *text = getenv("SHMCCL_LINK");
    bool is_on;
    if (settings->link.is_measured)
        return FIGURES_MEASURED;
    return text && !parse_switch(text, &is_on) ? FIGURES_STATED : FIGURES_TYPICAL;
}

shmccl_status topo_report_make(struct topo_report *report)
{
    struct settings settings;
    TRY(settings_resolve(NULL, &settings));
    TRY(read_machine(report));
    report->ring_size = (int)smaller(report->machine.gpu_count, SHMCCL_MAX_GPU_RANKS);
    note_limits(report);
    report->figure_source = source_asked_for(&settings);
    TRY(find_fabric(report, &settings));
    if (report->figure_source == FIGURES_MEASURED && !report->fabric.link.is_measured)
        report->figure_source = FIGURES_TYPICAL;
    if (report->figure_source == FIGURES_MEASURED &&
        is_simulated_name(machine_gpu(&report->machine, 0)->name))
        add_note(report, "The figures and predictions time the simulator, and say nothing of any GPU.");
    report->figures = *plan_figures(&report->fabric, &settings);
    find_plans(report, &settings);
    return SHMCCL_OK;
}
