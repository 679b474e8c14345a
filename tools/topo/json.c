/* Prints the report as JSON. What is unknown is null. */
#include "tools/topo/report.h"

static json_t *number_or_null(bool is_known, json_int_t number)
{
    return is_known ? json_integer(number) : json_null();
}

static json_t *mode_as_json(struct pcie_mode mode)
{
    return json_pack("{so so}", "generation", number_or_null(mode.generation > 0, mode.generation), "width",
                     number_or_null(mode.width > 0, mode.width));
}

static json_t *link_as_json(const struct pcie_link *link)
{
    return json_pack("{so so so so}", "gigabytes_per_second",
                     link->gigabytes > 0 && link->gigabytes < 1e6 ? json_real(link->gigabytes) : json_null(),
                     "present", mode_as_json(link->present), "possible", mode_as_json(link->possible),
                     "device", mode_as_json(link->device));
}

static json_t *mask_as_json(uint64_t gpus)
{
    json_t *list = json_array();
    for (; gpus; gpus &= gpus - 1)
        json_array_append_new(list, json_integer(__builtin_ctzll(gpus)));
    return list;
}

static json_t *gpu_as_json(const struct topo_report *report, int gpu)
{
    const struct machine *machine = &report->machine;
    const struct part *part = machine_gpu(machine, gpu);
    const struct part *socket = machine_above(machine, gpu, PART_SOCKET);
    const struct part *bridge = machine_above(machine, gpu, PART_HOST_BRIDGE);
    int node = machine_numa_node(machine, gpu);
    uint64_t peers = gpu < report->ring_size ? report->fabric.p2p[gpu] & ~rank_bit(gpu) : 0;
    return json_pack("{ss ss so so so ss ss? so so}", "name", part->name, "bus_id", part->bus_id, "device",
                     number_or_null(report->has_devices, gpu), "socket",
                     socket ? json_integer(socket->number) : json_null(), "numa_node",
                     number_or_null(node >= 0, node), "cpus", part->cpus, "host_bridge",
                     bridge ? bridge->bus_id : NULL, "link", link_as_json(&part->link), "p2p",
                     mask_as_json(peers));
}

static json_t *switches_as_json(const struct machine *machine)
{
    json_t *list = json_array();
    for (int index = 0; index < machine->part_count; index++) {
        const struct part *part = &machine->parts[index];
        if (part->kind == PART_SWITCH)
            json_array_append_new(list, json_pack("{ss so so}", "bus_id", part->bus_id, "gpus",
                                                  mask_as_json(machine_gpus_below(machine, index)), "uplink",
                                                  link_as_json(&part->link)));
    }
    return list;
}

static json_t *plans_as_json(const struct topo_report *report)
{
    json_t *list = json_array();
    for (int index = 0; index < report->range_count; index++) {
        const struct plan_range *range = &report->ranges[index];
        bool is_predicted = range->plan.nanoseconds > 0;
        json_array_append_new(
            list,
            json_pack("{so ss ss ss so so}", "up_to_bytes",
                      number_or_null(range->last_bytes != UINT64_MAX, (json_int_t)range->last_bytes),
                      "algorithm", algorithm_names[range->plan.algorithm], "route",
                      report->plans_for_host ? "host" : route_names[range->plan.route], "reason",
                      plan_describe(&range->plan).text, "predicted_us",
                      is_predicted ? json_real((double)range->plan.nanoseconds / 1e3) : json_null(),
                      "predicted_for_bytes", number_or_null(is_predicted, (json_int_t)range->sample_bytes)));
    }
    return list;
}

static json_t *figures_as_json(const struct topo_report *report)
{
    static const char *const sources[] = {
        [FIGURES_MEASURED] = "measured", [FIGURES_STATED] = "stated", [FIGURES_TYPICAL] = "typical"};
    if (report->plans_for_host)
        return json_null();
    json_t *figures = json_pack("{ss}", "source", sources[report->figure_source]);
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
        json_object_set_new(figures, figure_names[figure], json_real(report->figures.of[figure] / 1e3));
    return figures;
}

json_t *topo_report_as_json(const struct topo_report *report)
{
    const struct machine *machine = &report->machine;
    json_t *gpus = json_array();
    json_t *paths = json_array();
    for (int from = 0; from < machine->gpu_count; from++) {
        json_t *row = json_array();
        for (int to = 0; to < machine->gpu_count; to++)
            json_array_append_new(row, json_string(shmccl_path_name(machine_path(machine, from, to))));
        json_array_append_new(paths, row);
        json_array_append_new(gpus, gpu_as_json(report, from));
    }
    json_t *ring = json_array();
    for (int position = 0; position < report->ring_size; position++)
        json_array_append_new(ring, json_integer(report->fabric.ring[position]));
    json_t *notes = json_array();
    for (int note = 0; note < report->note_count; note++)
        json_array_append_new(notes, json_string(report->notes[note]));

    return json_pack("{si si si so so so so sb so so so}", "sockets", machine_count(machine, PART_SOCKET),
                     "numa_nodes", machine_count(machine, PART_NUMA_NODE), "cores", machine->core_count,
                     "gpus", gpus, "switches", switches_as_json(machine), "paths", paths, "ring", ring,
                     "p2p_tried", report->is_proven, "figures", figures_as_json(report), "plans",
                     plans_as_json(report), "notes", notes);
}
