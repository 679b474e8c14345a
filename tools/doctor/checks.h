/* The checks of `shmccl doctor`. Each adds findings. Whatever may hang or crash runs in a child process. */
#pragma once

#include "tools/doctor/doctor.h"

/* system.c: these only read files. */
bool system_is_guest(const struct doctor *doctor);
void check_iommu(struct doctor *doctor);
void check_acs(struct doctor *doctor);
void check_shared_memory(struct doctor *doctor);

/* links.c. The first reads each lowered link again while `load` keeps its GPU busy, for the second. */
void load_links(struct doctor *doctor, shmccl_status (*load)(int gpu));
void check_links(struct doctor *doctor);

/* driver.c. The first fills in the inventory and the machine. */
void check_driver(struct doctor *doctor);
void check_pinned_memory(struct doctor *doctor);
void check_modes(struct doctor *doctor);

/* python.c */
void check_python(struct doctor *doctor);

/* transfers.c */
shmccl_status load_by_copies(int gpu);
void check_p2p(struct doctor *doctor);
void check_all_reduce(struct doctor *doctor);
