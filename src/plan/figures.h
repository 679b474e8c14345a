/* What a GPU's link to the host achieves while all GPUs are busy, and SHMCCL_LINK, which can state that. */
#pragma once

#include "base/text.h"

#include <stdbool.h>

enum figure {
    /* In MB/s, and as text in GB/s. */
    FIGURE_COPY,   /* a copy engine, one way */
    FIGURE_DUPLEX, /* each way, with copies both ways at once */
    FIGURE_READ,   /* a kernel's own loads */
    FIGURE_WRITE,  /* and its stores */
    FIGURE_CPU,    /* the sources that a rank's CPU thread reduces; 0 if no core is free for one */
    /* In nanoseconds, and as text in microseconds. */
    FIGURE_TRIP, /* one dependent load of a kernel */
    FIGURE_CALL, /* the CPU's time for one runtime call */
    FIGURE_COUNT
};

struct figures {
    uint32_t of[FIGURE_COUNT];
};

extern const char *const figure_names[];
/* For PCIe 4 x16, from users' reports. */
extern const struct figures typical_figures;

struct link_setting {
    bool is_measured;
    struct figures figures; /* otherwise, and wherever nothing can be measured */
};

/* "auto", "off", or a list such as "copy:12,read:2". The figures that it leaves out are the typical ones. */
bool link_setting_parse(const char *text, struct link_setting *setting);
struct phrase link_setting_show(const struct link_setting *setting);
