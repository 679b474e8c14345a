/* The PCIe links between each GPU and the CPU. */
#include "base/clock.h"
#include "base/numbers.h"
#include "tools/common/isolate.h"
#include "tools/common/output.h"
#include "tools/doctor/checks.h"

#include <stdlib.h>

/* The driver raises a link some time after the work has begun. */
#define SECONDS_OF_LOAD 2
#define SLOWEST_SETS_THE_PACE "The slowest link sets the pace of all ranks. "

struct loading {
    struct machine machine;
    const char *root;
    shmccl_status (*load)(int gpu);
    uint64_t loaded;
};

static bool path_is_lowered(const struct machine *machine, int gpu)
{
    for (int part = machine->gpus[gpu]; part != NO_PART; part = machine->parts[part].parent)
        if (link_is_lowered(&machine->parts[part].link))
            return true;
    return false;
}

static shmccl_status load_and_read(struct loading *loading, int gpu)
{
    struct machine *machine = &loading->machine;
    TRY(loading->load(gpu));
    for (int part = machine->gpus[gpu]; part != NO_PART; part = machine->parts[part].parent)
        link_read_again(loading->root, machine->parts[part].bus_id, &machine->parts[part].link);
    return SHMCCL_OK;
}

static shmccl_status load_each(void *data)
{
    struct loading *loading = data;
    for (int gpu = 0; gpu < loading->machine.gpu_count; gpu++) {
        if (!path_is_lowered(&loading->machine, gpu))
            continue;
        isolate_renew(SECONDS_TO_START_CUDA);
        /* The first load starts CUDA on that GPU, which takes time of its own. */
        shmccl_status status = load_and_read(loading, gpu);
        double deadline = clock_now() + SECONDS_OF_LOAD;
        while (status == SHMCCL_OK && path_is_lowered(&loading->machine, gpu) && clock_now() < deadline)
            status = load_and_read(loading, gpu);
        loading->loaded |= status == SHMCCL_OK ? rank_bit(gpu) : 0;
    }
    return SHMCCL_OK;
}

void load_links(struct doctor *doctor, shmccl_status (*load)(int gpu))
{
    /* The machine was read from the copy of /sys that this variable of hwloc names. */
    const char *copy = getenv("HWLOC_FSROOT");
    static struct loading loading;
    loading = (struct loading){doctor->machine, copy ? copy : doctor->root, load, 0};
    output_progress("Loading the PCIe links");
    /* check_links names the GPUs that this has not reached. */
    isolate("loading the links", SECONDS_TO_START_CUDA, load_each, &loading, sizeof loading);
    doctor->machine = loading.machine;
    doctor->loaded = loading.loaded;
}

/* What the link gives to a busy GPU, as far as that is known. */
static struct pcie_mode working_mode(const struct doctor *doctor, int gpu, const struct pcie_link *link)
{
    return doctor->loaded & rank_bit(gpu) && link_is_lowered(link) ? link->present : link->possible;
}

/* These two return whether they have made a finding. */

static bool check_own_link(struct doctor *doctor, int gpu)
{
    const struct pcie_link *link = &machine_gpu(&doctor->machine, gpu)->link;
    struct pcie_mode mode = working_mode(doctor, gpu, link);
    if (mode.width < link->possible.width)
        doctor_add(
            doctor, LEVEL_WARNING, "links",
            "Reseat the card and its riser. See in the board's manual whether the slot shares its lanes "
            "with another slot or an M.2 drive.",
            "GPU %d has only %d of the %d PCIe lanes that it and its slot offer, even under load.", gpu,
            mode.width, link->possible.width);
    else if (mode.generation < link->possible.generation)
        doctor_add(
            doctor, LEVEL_WARNING, "links",
            "See whether the firmware limits the slot's generation, and whether the riser is made for it.",
            "GPU %d stays at PCIe %d.0 under load, and it and its slot can do %d.0.", gpu, mode.generation,
            link->possible.generation);
    else if (mode.width < link->device.width || mode.generation < link->device.generation)
        doctor_add(doctor, mode.width * 2 < link->device.width ? LEVEL_WARNING : LEVEL_NOTE, "links",
                   SLOWEST_SETS_THE_PACE "If there is a faster slot, move the card there.",
                   "The slot of GPU %d gives it PCIe %d.0 x%d, and the card can do %d.0 x%d.", gpu,
                   mode.generation, mode.width, link->device.generation, link->device.width);
    else
        return false;
    return true;
}

static bool check_narrowest_uplink(struct doctor *doctor, int gpu)
{
    const struct machine *machine = &doctor->machine;
    const struct part *card = machine_gpu(machine, gpu);
    struct pcie_mode own = working_mode(doctor, gpu, &card->link);
    struct pcie_mode least = own;
    const struct part *narrowest = card;
    for (int part = card->parent; part != NO_PART; part = machine->parts[part].parent) {
        struct pcie_mode mode = working_mode(doctor, gpu, &machine->parts[part].link);
        if (link_rate(mode) > 0 && link_rate(mode) < link_rate(least)) {
            least = mode;
            narrowest = &machine->parts[part];
        }
    }
    if (narrowest != card)
        doctor_add(
            doctor, link_rate(least) * 2 < link_rate(own) ? LEVEL_WARNING : LEVEL_NOTE, "links",
            SLOWEST_SETS_THE_PACE "If there is a slot that leads straight to the CPU, move the card there.",
            "GPU %d has PCIe %d.0 x%d, but reaches the CPU through %d.0 x%d, the uplink of the switch or "
            "chipset at %s.",
            gpu, own.generation, own.width, least.generation, least.width, narrowest->bus_id);
    return narrowest != card;
}

static void check_shared_uplinks(struct doctor *doctor)
{
    const struct machine *machine = &doctor->machine;
    uint64_t named = 0;
    for (int gpu = 0; gpu < machine->gpu_count; gpu++) {
        const struct part *outermost = machine_above(machine, gpu, PART_SWITCH);
        uint64_t below = outermost ? machine_gpus_below(machine, (int)(outermost - machine->parts)) : 0;
        if (__builtin_popcountll(below) > 1 && !(named & below))
            doctor_add(doctor, LEVEL_NOTE, "links", "`shmccl p2p` shows what each gets with all GPUs busy.",
                       "%s share one link to the CPU, through the PCIe switch at %s.",
                       phrase_gpus(below).text, outermost->bus_id);
        named |= below;
    }
}

void check_links(struct doctor *doctor)
{
    static const char measure[] = "`shmccl p2p` measures the links.";
    uint64_t full = 0;
    uint64_t idle = 0;
    uint64_t unknown = 0;
    for (int gpu = 0; gpu < doctor->machine.gpu_count; gpu++) {
        if (machine_gpu(&doctor->machine, gpu)->link.device.width == 0) {
            unknown |= rank_bit(gpu);
            continue;
        }
        bool is_narrowed = check_own_link(doctor, gpu);
        is_narrowed |= check_narrowest_uplink(doctor, gpu);
        if (!(doctor->loaded & rank_bit(gpu)) && path_is_lowered(&doctor->machine, gpu))
            idle |= rank_bit(gpu);
        else if (!is_narrowed)
            full |= rank_bit(gpu);
    }
    if (full && system_is_guest(doctor))
        doctor_add(
            doctor, LEVEL_NOTE, "links", measure,
            "Nothing narrows the PCIe link of %s in this virtual machine, but the host's links cannot be "
            "seen.",
            phrase_gpus(full).text);
    else if (full)
        doctor_add(doctor, LEVEL_OK, "links", NULL, "Nothing narrows the PCIe link of %s.",
                   phrase_gpus(full).text);
    if (idle)
        doctor_add(
            doctor, LEVEL_NOTE, "links", measure,
            "The PCIe link of %s is lowered, as when a card is idle, and could not be read under load.",
            phrase_gpus(idle).text);
    if (unknown)
        doctor_add(
            doctor, LEVEL_NOTE, "links", measure,
            "The system does not show the PCIe link of %s, as is usual in a virtual machine or under WSL2.",
            phrase_gpus(unknown).text);
    check_shared_uplinks(doctor);
}
