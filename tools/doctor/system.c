/* The checks that read what Linux knows. */
#include "base/numbers.h"
#include "base/region.h"
#include "tools/doctor/checks.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEVICES "/sys/bus/pci/devices"
#define ASK_THE_HOST \
    "If P2P fails, run `sudo shmccl doctor` on the host, outside any container or virtual machine."

/* From the PCI Express specification. */
#define CONFIG_BYTES 4096
#define FIRST_EXTENDED_CAPABILITY 0x100
#define CAPABILITY_ACS 0x000d
#define ACS_REDIRECTS 0x000c /* of P2P requests and completions, in the control register */

/* Returns the number of bytes read, or 0 if the file cannot be opened. */
static size_t read_file(const char *folder, const char *name, void *buffer, size_t capacity)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    size_t length = fread(buffer, 1, capacity, file);
    fclose(file);
    return length;
}

/* The GPU's folder, which lies within those of its bridges. Empty if sysfs does not show it. */
static void find_folder(const struct doctor *doctor, int gpu, char folder[PATH_MAX])
{
    char link[PATH_MAX];
    snprintf(link, sizeof link, "%s" DEVICES "/%s", doctor->root, machine_gpu(&doctor->machine, gpu)->bus_id);
    if (doctor->machine.is_recording || !realpath(link, folder))
        *folder = '\0';
}

bool system_is_guest(const struct doctor *doctor)
{
    static const char *const signs[][2] = {
        {"proc/cpuinfo", " hypervisor"},
        {"sys/hypervisor/type", "xen"},
        {"sys/class/dmi/id/sys_vendor", "QEMU"},
        {"sys/class/dmi/id/product_name", "Virtual"},
    };
    for (size_t index = 0; index < LENGTH_OF(signs); index++) {
        char text[8 * KIB] = "";
        read_file(doctor->root, signs[index][0], text, sizeof text - 1);
        if (strstr(text, signs[index][1]))
            return true;
    }
    return false;
}

void check_iommu(struct doctor *doctor)
{
    uint64_t visible = 0;
    uint64_t translated = 0;
    for (int gpu = 0; gpu < doctor->machine.gpu_count; gpu++) {
        char folder[PATH_MAX];
        char type[16] = "";
        find_folder(doctor, gpu, folder);
        if (!*folder)
            continue;
        visible |= rank_bit(gpu);
        read_file(folder, "iommu_group/type", type, sizeof type - 1);
        translated |= strncmp(type, "DMA", strlen("DMA")) == 0 ? rank_bit(gpu) : 0;
    }
    if (translated && doctor->has_p2p_claims)
        doctor_add(doctor, LEVEL_WARNING, "iommu",
                   "Boot with iommu=pt, or switch the IOMMU (VT-d, AMD-Vi) off in the firmware.",
                   "The IOMMU translates the addresses of %s. NVIDIA does not support P2P over PCIe that "
                   "way, and it "
                   "can corrupt data without an error.",
                   phrase_gpus(translated).text);
    else if (visible && system_is_guest(doctor))
        doctor_add(
            doctor, LEVEL_NOTE, "iommu", ASK_THE_HOST,
            "This is a virtual machine, so the host's IOMMU and ACS, which can break P2P, cannot be seen.");
    else if (translated)
        doctor_add(doctor, LEVEL_OK, "iommu", NULL, "The IOMMU is on, which does no harm without P2P.");
    else if (visible)
        doctor_add(doctor, LEVEL_OK, "iommu", NULL, "No IOMMU translates the GPUs' addresses.");
    else if (doctor->has_p2p_claims)
        doctor_add(doctor, LEVEL_NOTE, "iommu", ASK_THE_HOST,
                   "The IOMMU and ACS, which can break P2P, cannot be seen from here.");
}

static bool redirects_p2p(const uint32_t config[CONFIG_BYTES / 4])
{
    unsigned at = FIRST_EXTENDED_CAPABILITY;
    /* A device that has fallen off the bus reads as all ones, which would make the list endless. */
    for (int steps = 0; steps < CONFIG_BYTES / 4 && at >= FIRST_EXTENDED_CAPABILITY && at + 8 <= CONFIG_BYTES;
         steps++) {
        uint32_t header = le32toh(config[at / 4]);
        if ((header & 0xffff) == CAPABILITY_ACS)
            return le32toh(config[at / 4 + 1]) >> 16 & ACS_REDIRECTS;
        at = header >> 20;
    }
    return false;
}

struct bridges {
    int readable;
    int unreadable;
    char redirecting[ERROR_TEXT_BYTES / 2];
};

static void read_bridges_above(char *folder, struct bridges *bridges, struct text *redirecting)
{
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        uint32_t config[CONFIG_BYTES / 4];
        size_t length = read_file(folder, "config", config, sizeof config);
        if (length == 0)
            return;
        /* Only root is shown the extended capabilities. */
        ++*(length == sizeof config ? &bridges->readable : &bridges->unreadable);
        const char *bus_id = basename(folder);
        if (length == sizeof config && redirects_p2p(config) && !strstr(bridges->redirecting, bus_id))
            text_add(redirecting, "%s%s", redirecting->length ? ", " : "", bus_id);
    }
}

void check_acs(struct doctor *doctor)
{
    /* A guest's bridges are emulated. */
    if (system_is_guest(doctor))
        return;
    struct bridges bridges = {0};
    struct text redirecting = text_over(bridges.redirecting, sizeof bridges.redirecting);
    for (int gpu = 0; gpu < doctor->machine.gpu_count && doctor->has_p2p_claims; gpu++) {
        char folder[PATH_MAX];
        find_folder(doctor, gpu, folder);
        read_bridges_above(folder, &bridges, &redirecting);
    }
    if (redirecting.length > 0)
        doctor_add(
            doctor, doctor->has_p2p_faults ? LEVEL_WARNING : LEVEL_NOTE, "acs",
            "Unless virtual machines depend on it, switch ACS off in the firmware, or until the next boot "
            "with `setpci -s BRIDGE ECAP_ACS+6.w=0`.",
            "ACS sends P2P traffic through the CPU, which can slow or hang it. It is on at %s.",
            bridges.redirecting);
    else if (bridges.unreadable > 0)
        doctor_add(doctor, LEVEL_NOTE, "acs", "Run this as root, outside any container.",
                   "Whether ACS redirects P2P traffic cannot be read.");
    else if (bridges.readable > 0)
        doctor_add(doctor, LEVEL_OK, "acs", NULL, "No bridge above a GPU redirects P2P traffic with ACS.");
}

void check_shared_memory(struct doctor *doctor)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/dev/shm", doctor->root);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || access(path, W_OK | X_OK) != 0) {
        doctor_add(doctor, LEVEL_PROBLEM, "shared memory", "Mount a tmpfs there, with mode 1777.",
                   "Ranks meet in /dev/shm, which cannot be used: %s.", strerror(errno));
    } else if (region_free_space(folder) == UINT64_MAX) {
        doctor_add(doctor, LEVEL_OK, "shared memory", NULL, "/dev/shm has no size limit.");
    } else if (region_free_space(folder) < doctor->settings.memory) {
        doctor_add(
            doctor, doctor->inventory.count ? LEVEL_WARNING : LEVEL_NOTE, "shared memory",
            "In Docker, pass --shm-size=1g. Elsewhere, see what fills it with `ls -l /dev/shm`.",
            "/dev/shm has only %s free, of the %s that a job may ask for. shmccl makes do with less, which "
            "can be slower.",
            phrase_bytes(region_free_space(folder)).text, phrase_bytes(doctor->settings.memory).text);
    } else {
        doctor_add(doctor, LEVEL_OK, "shared memory", NULL, "/dev/shm has %s free.",
                   phrase_bytes(region_free_space(folder)).text);
    }
    if (folder >= 0)
        close(folder);
}
