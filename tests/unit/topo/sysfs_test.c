/* The way that a live machine is read, on a small copy of /sys that hwloc is pointed at. */
#include "topo/machine.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static char root[] = "/tmp/shmccl-sysfs-XXXXXX";

static void put(const char *folder, const char *name, const void *content, size_t bytes)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sys/%s/%s", root, folder, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    cr_assert(file && fwrite(content, 1, bytes, file) == bytes && fclose(file) == 0, "%s", path);
}

static void put_text(const char *folder, const char *name, const char *text)
{
    put(folder, name, text, strlen(text));
}

static void make_root(void)
{
    cr_assert_not_null(mkdtemp(root));
    put_text("devices/system/cpu", "online", "0\n");
    put_text("devices/system/cpu/cpu0/topology", "core_siblings", "1\n");
    put_text("devices/system/cpu/cpu0/topology", "thread_siblings", "1\n");
    setenv("HWLOC_FSROOT", root, 1);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_root(void)
{
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

TestSuite(sysfs, .init = make_root, .fini = remove_root, .timeout = 60);

struct link_files {
    const char *max_speed, *max_width, *current_speed, *current_width;
};

/* A bridge to that bus, or a GPU if it is 0. */
static void put_device(const char *bus_id, unsigned char bus_below, struct link_files link)
{
    char folder[64];
    snprintf(folder, sizeof folder, "bus/pci/devices/%s", bus_id);
    const unsigned char config[64] = {[0x0e] = bus_below > 0, [0x19] = bus_below, [0x1a] = bus_below};
    put(folder, "config", config, sizeof config);
    put_text(folder, "class", bus_below ? "0x060400\n" : "0x030000\n");
    put_text(folder, "vendor", bus_below ? "0x1022\n" : "0x10de\n");
    put_text(folder, "device", "0x2684\n");
    put_text(folder, "max_link_speed", link.max_speed);
    put_text(folder, "max_link_width", link.max_width);
    put_text(folder, "current_link_speed", link.current_speed);
    put_text(folder, "current_link_width", link.current_width);
}

static void expect_link(struct link_files slot, struct link_files card, const char *expected)
{
    static struct machine machine;
    put_device("0000:00:01.0", 1, slot);
    put_device("0000:01:00.0", 0, card);
    cr_assert_eq(machine_read(NULL, NULL, 0, &machine), SHMCCL_OK, "%s", shmccl_last_error());
    cr_assert_eq(machine.gpu_count, 1);
    struct phrase described = link_describe(&machine_gpu(&machine, 0)->link);
    cr_expect_str_eq(described.text, expected, "%s", described.text);
}

#define GENERATION_1 "2.5 GT/s PCIe\n"
#define GENERATION_3 "8 GT/s\n" /* as older kernels write it */
#define GENERATION_4 "16.0 GT/s PCIe\n"
#define GENERATION_5 "32.0 GT/s PCIe\n"

Test(sysfs, an_idle_card_is_shown_at_the_speed_that_it_will_reach)
{
    expect_link((struct link_files){GENERATION_5, "16\n", GENERATION_1, "16\n"},
                (struct link_files){GENERATION_4, "16\n", GENERATION_1, "16\n"},
                "PCIe 4.0 x16, now at 1.0 as when idle");
    expect_link((struct link_files){GENERATION_5, "16\n", GENERATION_1, "8\n"},
                (struct link_files){GENERATION_4, "16\n", GENERATION_1, "8\n"},
                "PCIe 4.0 x16, now at 1.0 x8 as when idle");
}

Test(sysfs, a_slow_or_narrow_slot_shows)
{
    expect_link((struct link_files){GENERATION_3, "4\n", GENERATION_3, "4\n"},
                (struct link_files){GENERATION_4, "16\n", GENERATION_3, "4\n"},
                "PCIe 3.0 x4 (it can do 4.0 x16)");
}

Test(sysfs, lanes_that_a_riser_loses_show)
{
    expect_link((struct link_files){GENERATION_4, "16\n", GENERATION_4, "1\n"},
                (struct link_files){GENERATION_4, "16\n", GENERATION_4, "1\n"},
                "PCIe 4.0 x1 (it can do 4.0 x16)");
}

Test(sysfs, what_a_sleeping_card_or_a_virtual_port_does_not_tell_is_left_out)
{
    expect_link((struct link_files){"Unknown\n", "255\n", "", ""},
                (struct link_files){GENERATION_4, "16\n", "Unknown\n", "63\n"}, "PCIe 4.0 x16");
}
