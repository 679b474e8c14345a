/* The checks that ask CUDA. */
#include "base/numbers.h"
#include "tools/common/isolate.h"
#include "tools/common/output.h"
#include "tools/doctor/checks.h"

#include <stdlib.h>
#include <string.h>

#define SECONDS_TO_READ_MACHINE 30
#define MOST_BYTES_TO_PIN (1024 * MIB)
#define ASK_THE_DRIVER "See what `nvidia-smi` and `dmesg` say. After an update of the driver, reboot."
#define VERSION(code) (code) / 1000, (code) % 1000 / 10

static shmccl_status read_machine(void *data)
{
    struct doctor *doctor = data;
    struct card cards[SHMCCL_MAX_GPU_RANKS];
    for (int number = 0; number < doctor->inventory.count; number++)
        cards[number] = doctor->inventory.devices[number].card;
    return machine_read(NULL, cards, doctor->inventory.count, &doctor->machine);
}

static void explain_absence(struct doctor *doctor)
{
    const struct inventory *inventory = &doctor->inventory;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    int cards = doctor->machine.gpu_count;
    enum level level = cards ? LEVEL_PROBLEM : LEVEL_NOTE;
    const char *remedy = NULL;
    if (inventory->runtime_version == 0) {
        remedy =
            "To use GPUs, install shmccl's wheel, or build shmccl again with a CUDA toolkit, 12.0 or newer.";
    } else if (inventory->driver_version == 0) {
        remedy = "To use GPUs, install NVIDIA's driver; in Docker, also pass --gpus all.";
    } else if (inventory->driver_version / 1000 < inventory->runtime_version / 1000) {
        doctor_add(
            doctor, LEVEL_PROBLEM, "driver",
            "Update the driver, install shmccl's wheel, or build shmccl with a toolkit as old as the driver.",
            "The driver supports CUDA %d.%d, which is too old for this build's runtime, %d.%d.",
            VERSION(inventory->driver_version), VERSION(inventory->runtime_version));
        return;
    } else if (inventory->error) {
        doctor_add(doctor, LEVEL_PROBLEM, "driver", ASK_THE_DRIVER,
                   "The driver cannot count the GPUs: %s (CUDA error %d).", inventory->why_none.text,
                   inventory->error);
        return;
    } else if (visible) {
        doctor_add(doctor, LEVEL_WARNING, "driver",
                   "To use GPUs, unset it, or name GPUs that `nvidia-smi -L` lists.",
                   "CUDA finds no GPU, and CUDA_VISIBLE_DEVICES is \"%.100s\".", visible);
        return;
    } else {
        remedy = ASK_THE_DRIVER;
    }
    doctor_add(doctor, level, "driver", remedy,
               "No GPU can be used%s: %s. Collectives on host buffers need none.",
               cards ? ", although there is an NVIDIA card on the PCI bus" : "", inventory->why_none.text);
}

static void list_devices(struct doctor *doctor)
{
    const struct inventory *inventory = &doctor->inventory;
    uint64_t listed = 0;
    for (int first = 0; first < inventory->count; first++) {
        const char *name = inventory->devices[first].card.name;
        uint64_t alike = 0;
        for (int other = 0; other < inventory->count; other++)
            alike |= strcmp(name, inventory->devices[other].card.name) == 0 ? rank_bit(other) : 0;
        if (!(listed & alike))
            doctor_add(doctor, LEVEL_OK, "gpus", NULL, "CUDA finds %s: %s.", phrase_gpus(alike).text, name);
        listed |= alike;
    }
    if (inventory->is_simulated)
        doctor_add(doctor, LEVEL_NOTE, "gpus", NULL,
                   "These GPUs are simulated, so nothing here is about real cards.");
}

void check_driver(struct doctor *doctor)
{
    struct inventory *inventory = &doctor->inventory;
    output_progress("Starting CUDA");
    if (isolate("starting CUDA", SECONDS_TO_START_CUDA, inventory_read, inventory, sizeof *inventory) !=
        SHMCCL_OK) {
        doctor_add(doctor, LEVEL_PROBLEM, "driver", "Look for Xid errors in `dmesg`, and reboot.",
                   "The driver does not work: %s.", shmccl_last_error());
        return;
    }
    if (isolate("reading the PCI bus", SECONDS_TO_READ_MACHINE, read_machine, doctor, sizeof *doctor) !=
        SHMCCL_OK) {
        doctor->machine.gpu_count = 0;
        doctor_add(doctor, LEVEL_WARNING, "links", "See whether `lstopo` works.",
                   "The machine's layout is unknown: %s.", shmccl_last_error());
    }
    if (inventory->count == 0) {
        explain_absence(doctor);
        return;
    }
    if (inventory->driver_version < inventory->runtime_version)
        doctor_add(doctor, LEVEL_WARNING, "driver", "If a kernel fails to load, update the driver.",
                   "The driver supports CUDA %d.%d, below this build's runtime, %d.%d. It cannot compile the "
                   "build's "
                   "PTX, so only cards with machine code in the build will work.",
                   VERSION(inventory->driver_version), VERSION(inventory->runtime_version));
    else
        doctor_add(doctor, LEVEL_OK, "driver", NULL,
                   "The driver supports CUDA %d.%d, and this build needs %d.%d.",
                   VERSION(inventory->driver_version), VERSION(inventory->runtime_version));
    list_devices(doctor);
}

void check_pinned_memory(struct doctor *doctor)
{
    static const char remedy[] = "End other programs that pin memory. In Docker, pass --ulimit memlock=-1. "
                                 "WSL2 has a low limit of its own.";
    uint64_t wanted = round_up(smaller(doctor->settings.memory, MOST_BYTES_TO_PIN), MIB);
    uint64_t bytes = wanted;
    output_progress("Pinning memory");
    if (isolate("pinning memory", SECONDS_TO_START_CUDA, inventory_try_pinning, &bytes, sizeof bytes) !=
        SHMCCL_OK)
        doctor_add(doctor, LEVEL_WARNING, "pinned memory", remedy,
                   "Shared memory cannot be pinned, which leaves only the slower staged route: %s.",
                   shmccl_last_error());
    else if (bytes < wanted)
        doctor_add(doctor, LEVEL_WARNING, "pinned memory", remedy,
                   "Only about %s of shared memory can be pinned, of the %s that a job may ask for. "
                   "shmccl makes do with less, which can be slower.",
                   phrase_bytes(bytes).text, phrase_bytes(wanted).text);
    else
        doctor_add(doctor, LEVEL_OK, "pinned memory", NULL, "%s of shared memory can be pinned.",
                   phrase_bytes(bytes).text);
}

void check_modes(struct doctor *doctor)
{
    uint64_t watched = 0;
    uint64_t exclusive = 0;
    for (int number = 0; number < doctor->inventory.count; number++) {
        watched |= doctor->inventory.devices[number].has_watchdog ? rank_bit(number) : 0;
        exclusive |= doctor->inventory.devices[number].is_exclusive ? rank_bit(number) : 0;
    }
    if (watched)
        doctor_add(doctor, LEVEL_WARNING, "watchdog",
                   "If you use CUDA graphs, drive the display from another card, or set the X option "
                   "\"Interactive\" to \"off\".",
                   "A display watchdog kills long kernels on %s. Ordinary calls wait for a late peer outside "
                   "their kernels, but a call in a CUDA graph can be killed.",
                   phrase_gpus(watched).text);
    else
        doctor_add(doctor, LEVEL_OK, "watchdog", NULL, "No GPU has a display watchdog.");
    if (exclusive)
        doctor_add(doctor, LEVEL_NOTE, "compute mode",
                   "To share a GPU among ranks, run `nvidia-smi -c DEFAULT` as root.",
                   "Only one process at a time may use %s.", phrase_gpus(exclusive).text);
}
