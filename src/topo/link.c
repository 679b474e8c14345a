#include "topo/link.h"

#include "base/numbers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define WIDEST_LINK 32

/* The whole number that the file starts with: 2 of "2.5 GT/s PCIe", and 0 of "Unknown". */
static int read_number(const char *root, const char *bus_id, const char *which, const char *quantity)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sys/bus/pci/devices/%s/%s_link_%s", root, bus_id, which, quantity);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char line[32];
    int number = fgets(line, sizeof line, file) ? (int)strtol(line, NULL, 10) : 0;
    fclose(file);
    return number;
}

static struct pcie_mode read_mode(const char *root, const char *bus_id, const char *which)
{
    static const int gigatransfers[] = {0, 2, 5, 8, 16, 32, 64, 128}; /* of each generation */
    int speed = read_number(root, bus_id, which, "speed");
    int width = read_number(root, bus_id, which, "width");
    /* A device that is powered down reads as all ones. */
    struct pcie_mode mode = {.width = width <= WIDEST_LINK ? width : 0};
    for (int generation = 0; generation < (int)LENGTH_OF(gigatransfers); generation++)
        if (gigatransfers[generation] == speed)
            mode.generation = generation;
    return mode;
}

static int limited(int value, int limit)
{
    return limit > 0 && limit < value ? limit : value;
}

void link_read(const char *root, const char *bus_id, const char *port, struct pcie_link *link)
{
    struct pcie_mode slot = port ? read_mode(root, port, "max") : (struct pcie_mode){0};
    link->present = read_mode(root, bus_id, "current");
    link->device = read_mode(root, bus_id, "max");
    link->possible = (struct pcie_mode){limited(link->device.generation, slot.generation),
                                        limited(link->device.width, slot.width)};
}

void link_read_again(const char *root, const char *bus_id, struct pcie_link *link)
{
    struct pcie_mode present = read_mode(root, bus_id, "current");
    if (link_rate(present) > 0)
        link->present = present;
}

int link_rate(struct pcie_mode mode)
{
    return mode.generation > 0 ? mode.width << (mode.generation - 1) : 0;
}

bool link_is_lowered(const struct pcie_link *link)
{
    return link_rate(link->present) > 0 && link_rate(link->present) < link_rate(link->possible);
}

struct phrase link_describe(const struct pcie_link *link)
{
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    /* An idle card lowers its generation, and then perhaps its width too. */
    bool is_idle = link->present.generation > 0 && link->present.generation < link->possible.generation;
    int width = link->present.width && !is_idle ? link->present.width : link->possible.width;
    if (link->possible.generation == 0 || width == 0) {
        if (link->gigabytes > 0)
            text_add(&text, "%.1f GB/s", link->gigabytes);
        return phrase;
    }
    text_add(&text, "PCIe %d.0 x%d", link->possible.generation, width);
    if (width < link->device.width || link->possible.generation < link->device.generation)
        text_add(&text, " (it can do %d.0 x%d)", link->device.generation, link->device.width);
    if (!is_idle)
        return phrase;
    text_add(&text, ", now at %d.0", link->present.generation);
    if (link->present.width > 0 && link->present.width < width)
        text_add(&text, " x%d", link->present.width);
    text_add(&text, " as when idle");
    return phrase;
}
