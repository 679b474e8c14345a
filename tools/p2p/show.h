/* Prints link matrices in the layout of p2pBandwidthLatencyTest, or as JSON. */
#pragma once

#include "tools/common/links/matrices.h"

#include <jansson.h>

/* Prints the devices and their claimed P2P, which are known before measuring. */
void show_devices(const struct link_matrices *links);
void show_results(const struct link_matrices *links);
json_t *show_json(const struct link_matrices *links);
