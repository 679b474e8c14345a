/* Doctor's reading of /sys and /dev/shm, on a made-up tree: one GPU behind its port. */
#include "base/numbers.h"
#include "support/shell.h"
#include "tools/doctor/checks.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#define PORT "sys/devices/pci0000:00/0000:00:01.0"
#define GPU PORT "/0000:01:00.0"

static char root[] = "/tmp/shmccl-doctor-XXXXXX";
static struct doctor doctor;

static void in_root(const char *command)
{
    char line[1024];
    snprintf(line, sizeof line, "cd %s && %s", root, command);
    shell_expect(line, 0, "");
}

static void set_up(void)
{
    cr_assert_not_null(mkdtemp(root));
    in_root("mkdir -p " GPU "/iommu_group sys/bus/pci/devices && ln -s $PWD/" GPU " sys/bus/pci/devices");
    doctor = (struct doctor){.root = root, .findings = json_array(), .has_p2p_claims = true};
    doctor.machine.parts[0] = (struct part){.kind = PART_MACHINE, .parent = NO_PART};
    doctor.machine.parts[1] = (struct part){.kind = PART_GPU, .bus_id = "0000:01:00.0"};
    doctor.machine.part_count = 2;
    doctor.machine.gpus[doctor.machine.gpu_count++] = 1;
}

static void tear_down(void)
{
    in_root("rm -r $PWD");
}

TestSuite(system, .init = set_up, .fini = tear_down, .timeout = 120);

/* The check must make just one finding, which has this level and starts so. */
static void expect_finding(void (*check)(struct doctor *), const char *level, const char *start)
{
    const char *found_level, *finding;
    json_t *remedy;
    json_array_clear(doctor.findings);
    check(&doctor);
    cr_assert_eq(json_unpack(doctor.findings, "[{ss ss so}!]", "level", &found_level, "finding", &finding,
                             "remedy", &remedy),
                 0, "%zu findings in place of \"%s\"", json_array_size(doctor.findings), start);
    cr_expect_str_eq(found_level, level, "%s", finding);
    cr_expect_eq(strncmp(finding, start, strlen(start)), 0, "%s", finding);
    cr_expect(json_is_string(remedy) || strcmp(level, "ok") == 0, "no remedy for \"%s\"", finding);
}

/* The link is as given while the card is idle. The command runs in its folder when the card is loaded. */
static const char *under_load = "true";

static shmccl_status load(int gpu)
{
    (void)gpu;
    static bool is_loaded;
    if (!is_loaded)
        is_loaded = shell_run(phrase_format("cd %s/" GPU " && %s", root, under_load).text)->status == 0;
    return is_loaded ? SHMCCL_OK : SHMCCL_ERR_CUDA;
}

static void expect_link(struct pcie_link link, const char *level, const char *start)
{
    doctor.machine.parts[doctor.machine.gpus[0]].link = link;
    load_links(&doctor, load);
    expect_finding(check_links, level, start);
}

#define RISES_TO(speed, width) \
    "echo " #speed " GT/s >current_link_speed && echo " #width " >current_link_width"

Test(system, a_link_is_judged_by_what_it_does_under_load)
{
    struct pcie_link idle = {.present = {1, 8}, {4, 16}, {4, 16}, 0};
    under_load = RISES_TO(16, 16);
    expect_link(idle, "ok", "Nothing narrows the PCIe link of GPU 0.");
    under_load = RISES_TO(16, 8);
    expect_link(idle, "warning", "GPU 0 has only 8 of the 16 PCIe lanes");
    under_load = RISES_TO(8, 16);
    expect_link(idle, "warning", "GPU 0 stays at PCIe 3.0 under load");
    under_load = "false";
    expect_link(idle, "note", "The PCIe link of GPU 0 is lowered, as when a card is idle, and could not");
}

Test(system, the_narrowest_link_on_the_way_to_the_cpu_is_named)
{
    struct part *parts = doctor.machine.parts;
    parts[3] = parts[1];
    parts[1] = (struct part){PART_SWITCH, 0, .bus_id = "0000:0a:00.0", .link = {{4, 4}, {4, 4}, {4, 4}, 0}};
    parts[2] = (struct part){PART_SWITCH, 1, .bus_id = "0000:0c:00.0", .link = {{4, 8}, {4, 8}, {4, 8}, 0}};
    parts[3].parent = 2;
    doctor.machine.gpus[0] = 3;
    doctor.machine.part_count = 4;
    expect_link(
        (struct pcie_link){{4, 16}, {4, 16}, {4, 16}, 0}, "warning",
        "GPU 0 has PCIe 4.0 x16, but reaches the CPU through 4.0 x4, the uplink of the switch or chipset "
        "at 0000:0a:00.0.");
    expect_link((struct pcie_link){{3, 8}, {3, 8}, {3, 8}, 0}, "ok", "Nothing narrows");
}

Test(system, a_guest_does_not_vouch_for_what_only_its_host_can_see)
{
    in_root("mkdir proc && echo 'flags : fpu hypervisor avx' >proc/cpuinfo && head -c 4096 /dev/zero >" PORT
            "/config");
    expect_finding(check_iommu, "note", "This is a virtual machine, so the host's IOMMU and ACS");
    check_acs(&doctor);
    cr_expect_eq(json_array_size(doctor.findings), 1);
    expect_link((struct pcie_link){{4, 16}, {4, 16}, {4, 16}, 0}, "note",
                "Nothing narrows the PCIe link of GPU 0 in this virtual machine, but");
}

Test(system, a_narrow_slot_is_told_from_lost_lanes)
{
    expect_link((struct pcie_link){{3, 4}, {3, 4}, {4, 16}, 0}, "warning",
                "The slot of GPU 0 gives it PCIe 3.0 x4, and the card can do 4.0 x16.");
    expect_link((struct pcie_link){{4, 8}, {4, 8}, {4, 16}, 0}, "note",
                "The slot of GPU 0 gives it PCIe 4.0 x8");
    expect_link((struct pcie_link){0}, "note", "The system does not show the PCIe link of GPU 0");
}

Test(system, the_iommu_matters_only_if_it_translates_and_p2p_is_claimed)
{
    expect_finding(check_iommu, "ok", "No IOMMU translates");
    in_root("echo identity >" GPU "/iommu_group/type");
    expect_finding(check_iommu, "ok", "No IOMMU translates");
    in_root("echo DMA-FQ >" GPU "/iommu_group/type");
    expect_finding(check_iommu, "warning", "The IOMMU translates the addresses of GPU 0.");
    doctor.has_p2p_claims = false;
    expect_finding(check_iommu, "ok", "The IOMMU is on, which does no harm");
}

/* The port has error reporting at 0x100, which points to ACS at 0x148. */
static void write_config(uint8_t control, size_t length)
{
    const uint8_t config[4096] = {[0x100] = 0x01, 0x00, 0x81, 0x14, [0x148] = 0x0d, 0x00,
                                  0x01,           0x00, 0x1f, 0x00, control};
    char path[256];
    snprintf(path, sizeof path, "%s/" PORT "/config", root);
    FILE *file = fopen(path, "we");
    cr_assert(file && fwrite(config, length, 1, file) == 1 && fclose(file) == 0);
}

Test(system, a_bridge_that_redirects_p2p_is_named)
{
    write_config(0x01, 4096);
    expect_finding(check_acs, "ok", "No bridge above a GPU redirects");
    write_config(0x1d, 4096);
    expect_finding(
        check_acs, "note",
        "ACS sends P2P traffic through the CPU, which can slow or hang it. It is on at 0000:00:01.0.");
    doctor.has_p2p_faults = true;
    expect_finding(check_acs, "warning", "ACS sends");
    write_config(0x1d, 64);
    expect_finding(check_acs, "note", "Whether ACS redirects P2P traffic cannot be read.");
}

Test(system, a_bridge_that_reads_as_all_ones_ends_the_search)
{
    in_root("head -c 4096 /dev/zero | tr '\\0' '\\377' >" PORT "/config");
    expect_finding(check_acs, "ok", "No bridge");
}

Test(system, missing_or_small_shared_memory_is_found)
{
    expect_finding(check_shared_memory, "problem",
                   "Ranks meet in /dev/shm, which cannot be used: No such file");
    in_root("mkdir -p dev/shm");
    doctor.settings.memory = KIB;
    expect_finding(check_shared_memory, "ok", "/dev/shm has ");
    doctor.settings.memory = UINT64_MAX / 2;
    doctor.inventory.count = 1;
    expect_finding(check_shared_memory, "warning", "/dev/shm has only ");
}
