/* The checks of `shmccl doctor`. Each adds findings. Whatever may hang or crash runs in a child process. */
#pragma once

#include "tools/doctor/doctor.h"

/* system.c: these only read files. */
void check_links(struct doctor *doctor);
void check_iommu(struct doctor *doctor);
void check_acs(struct doctor *doctor);
void check_shared_memory(struct doctor *doctor);

/* driver.c. The first fills in the inventory and the machine. */
void check_driver(struct doctor *doctor);
void check_pinned_memory(struct doctor *doctor);
void check_modes(struct doctor *doctor);

/* transfers.c */
void check_p2p(struct doctor *doctor);
void check_all_reduce(struct doctor *doctor);
