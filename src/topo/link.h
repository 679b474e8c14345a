/* A PCIe link. hwloc has only its present speed; Linux has its generation and width, and their limits. */
#pragma once

#include "base/text.h"

#include <stdbool.h>

/* Zero stands for unknown throughout. */
struct pcie_mode {
    int generation;
    int width;
};

struct pcie_link {
    struct pcie_mode present;
    struct pcie_mode possible; /* for the device and its port together */
    struct pcie_mode device;   /* the device's own limit */
    double gigabytes;          /* a second, each way, at present */
};

/* Fills in the modes from the sysfs below `root`, which is "" for this machine's. `port` may be NULL. */
void link_read(const char *root, const char *bus_id, const char *port, struct pcie_link *link);

/* Updates the present mode alone. */
void link_read_again(const char *root, const char *bus_id, struct pcie_link *link);

/* In lanes of the first generation, roughly. 0 if the mode is unknown. */
int link_rate(struct pcie_mode mode);
/* Whether the link is slower at present than its two ends allow. */
bool link_is_lowered(const struct pcie_link *link);

/* "PCIe 4.0 x16", with a remark if the device could do more. Empty if the link is unknown. */
struct phrase link_describe(const struct pcie_link *link);
