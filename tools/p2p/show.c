#include "tools/p2p/show.h"

#include "tools/common/loop/memory.h"
#include "tools/common/output.h"

static const char *const host_link_columns[HOST_LINK_COLUMNS] = {"copy_up",   "copy_down",   "copy_both",
                                                                 "kernel_up", "kernel_down", "kernel_both"};

static struct phrase title_of(const struct link_matrices *links, struct matrix_kind kind)
{
    struct phrase title;
    struct text text = text_over(title.text, sizeof title.text);
    if (is_host_link(kind)) {
        text_add(&text, "Host Link Bandwidth, %s (GB/s)",
                 kind.quantity == HOST_LINK_ALONE ? "One GPU at a Time" : "All GPUs Busy");
        return title;
    }
    text_add(&text, "%s",
             kind.quantity == ONE_WAY     ? "Unidirectional "
             : kind.quantity == BOTH_WAYS ? "Bidirectional "
                                          : "");
    if (links->medium == MEDIUM_SHARED_MEMORY)
        text_add(&text, "Shared-Memory ");
    else
        text_add(&text, "P2P=%s ", kind.has_p2p ? "Enabled" : "Disabled");
    text_add(&text, kind.quantity == LATENCY ? "Latency " : "Bandwidth ");
    if (kind.has_p2p && kind.quantity != BOTH_WAYS)
        text_add(&text, "(P2P %s) ", kind.reads ? "Reads" : "Writes");
    text_add(&text, "Matrix (%s)", kind.quantity == LATENCY ? "us" : "GB/s");
    return title;
}

static void warn_of_simulation(const struct link_matrices *links)
{
    if (links->inventory.is_simulated)
        printf("%s" SIMULATION_WARNING "%s\n", output_style(STYLE_WARNING), output_style(STYLE_PLAIN));
}

static void show_connectivity(const struct link_matrices *links)
{
    for (int rank = 0; rank < links->size; rank++)
        for (int peer = 0; peer < links->size; peer++)
            if (peer != rank)
                printf("Device=%d %s Access Peer Device=%d\n", rank,
                       links_driver_claims_p2p(links, rank, peer) ? "CAN" : "CANNOT", peer);
    printf("\nCAN is only the driver's claim, which the transfers below put to the test. A pair that CANNOT\n"
           "goes through host memory in every matrix, so P2P=Enabled and P2P=Disabled look alike for it.\n\n"
           "P2P Connectivity Matrix\n     D\\D");
    for (int peer = 0; peer < links->size; peer++)
        printf("%6d", peer);
    for (int rank = 0; rank < links->size; rank++) {
        printf("\n%6d\t", rank);
        for (int peer = 0; peer < links->size; peer++)
            printf("%6d", links_driver_claims_p2p(links, rank, peer));
    }
    putchar('\n');
}

void show_devices(const struct link_matrices *links)
{
    const struct inventory *inventory = &links->inventory;
    if (links->medium == MEDIUM_SHARED_MEMORY) {
        printf("[Shared-Memory Bandwidth Latency Test]\nThere is no GPU: %s.\n"
               "These figures are between %d PROCESSES on the CPU, through shared memory.\n\n",
               inventory->why_none.text, links->size);
        return;
    }
    puts("[P2P (Peer-to-Peer) GPU Bandwidth Latency Test]");
    for (int number = 0; number < (links->medium == MEDIUM_GPUS ? links->size : 1); number++) {
        const struct device *device = &inventory->devices[number];
        printf("Device: %d, %s, pciBusID: %x, pciDeviceID: %x, pciDomainID:%x\n", number, device->card.name,
               device->pci_bus, device->pci_device, device->pci_domain);
    }
    warn_of_simulation(links);
    if (links->medium == MEDIUM_GPUS)
        show_connectivity(links);
    else
        printf(
            "These figures are between %d SIMULATED RANKS, all on device 0. P2P=Enabled is a copy within "
            "its\n"
            "memory. P2P=Disabled goes up to the host and down again, over the one link that they share.\n\n",
            links->size);
}

/* The best figure among those that can be compared: the diagonal of a square matrix is no link. */
static double best_value(const struct link_matrices *links, const struct matrix *matrix)
{
    double best = 0;
    for (int row = 0; row < links_rows(links, matrix->kind); row++) {
        for (int column = 0; column < links_columns(links, matrix->kind); column++) {
            const struct cell *cell = &matrix->cells[row][column];
            bool is_better =
                best == 0 || (matrix->kind.quantity == LATENCY ? cell->value < best : cell->value > best);
            if (cell->verdict == VERIFIED && is_better && (row != column || is_host_link(matrix->kind)))
                best = cell->value;
        }
    }
    return best;
}

/* A background from dark blue, far behind the best, to green. */
static void shade(double value, double best)
{
    static const int ramp[] = {17, 18, 24, 30, 29, 28};
    const size_t steps = LENGTH_OF(ramp);
    double share = value < best ? value / best : best / value;
    if (output_has_colour(stdout) && best > 0)
        printf("\033[97;48;5;%dm", ramp[smaller(share * steps, steps - 1)]);
}

static void show_cell(const struct cell *cell, int width, double value)
{
    static const char *const words[] = {
        [PENDING] = "-", [CORRUPT] = "WRONG", [HUNG] = "HANG", [FAILED] = "FAIL", [SKIPPED] = "-"};
    if (cell->verdict == VERIFIED)
        printf("%*.2f", width, value);
    else
        printf("%s%*s", output_style(*words[cell->verdict] == '-' ? STYLE_DIM : STYLE_BAD), width,
               words[cell->verdict]);
    printf("%s ", output_style(STYLE_PLAIN));
}

static void show_table(const struct link_matrices *links, const struct matrix *matrix, const char *corner,
                       bool of_enqueueing)
{
    bool is_square = !is_host_link(matrix->kind);
    int width = is_square ? 6 : 11;
    int columns = links_columns(links, matrix->kind);
    double best = of_enqueueing ? 0 : best_value(links, matrix);
    printf("%6s%s", corner, is_square ? "" : " ");
    for (int column = 0; column < columns; column++) {
        if (is_square)
            printf("%6d ", column);
        else
            printf("%*s ", width, host_link_columns[column]);
    }
    for (int row = 0; row < links_rows(links, matrix->kind); row++) {
        printf("\n%6d ", row);
        for (int column = 0; column < columns; column++) {
            const struct cell *cell = &matrix->cells[row][column];
            if (cell->verdict == VERIFIED && !(is_square && row == column))
                shade(cell->value, best);
            show_cell(cell, width, of_enqueueing ? cell->enqueue_microseconds : cell->value);
        }
    }
    putchar('\n');
}

static bool has_enqueue_times(const struct link_matrices *links, struct matrix_kind kind)
{
    return kind.quantity == LATENCY && links->medium != MEDIUM_SHARED_MEMORY;
}

static void show_conclusion(const struct link_matrices *links)
{
    putchar('\n');
    if (links->medium != MEDIUM_SHARED_MEMORY)
        puts("Up is from the GPU to the host, and both is the sum of the two directions at once. Without "
             "P2P,\n"
             "a collective is as fast as the slowest GPU's link in both directions, with all GPUs busy.");
    puts("Figures vary from run to run, with clocks and with other work on the machine.");
    warn_of_simulation(links);
    for (int index = 0; index < links->fault_count; index++)
        printf("%sFAILED%s: %s\n", output_style(STYLE_BAD), output_style(STYLE_PLAIN),
               fault_describe(links, &links->faults[index]).text);
    puts(links->fault_count ? "`shmccl doctor` looks for the cause, and says what to do."
                            : "The data of every cell was verified, and arrived intact.");
}

void show_results(const struct link_matrices *links)
{
    for (const struct matrix *matrix = links->matrices; matrix < links->matrices + links->matrix_count;
         matrix++) {
        bool has_two_tables = has_enqueue_times(links, matrix->kind);
        printf("%s%s%s\n", output_style(STYLE_BOLD), title_of(links, matrix->kind).text,
               output_style(STYLE_PLAIN));
        show_table(links, matrix, has_two_tables || is_host_link(matrix->kind) ? "GPU" : "D\\D", false);
        if (has_two_tables) {
            putchar('\n');
            show_table(links, matrix, "CPU", true);
        }
    }
    show_conclusion(links);
}

static json_t *cells_json(const struct link_matrices *links, const struct matrix *matrix, bool of_enqueueing)
{
    json_t *rows = json_array();
    for (int row = 0; row < links_rows(links, matrix->kind); row++) {
        json_t *cells = json_array();
        for (int column = 0; column < links_columns(links, matrix->kind); column++) {
            const struct cell *cell = &matrix->cells[row][column];
            double value = of_enqueueing ? cell->enqueue_microseconds : cell->value;
            json_array_append_new(cells, cell->verdict == VERIFIED ? json_real(value) : json_null());
        }
        json_array_append_new(rows, cells);
    }
    return rows;
}

static json_t *matrix_json(const struct link_matrices *links, const struct matrix *matrix)
{
    json_t *columns = is_host_link(matrix->kind) ? json_array() : NULL;
    for (int column = 0; columns && column < HOST_LINK_COLUMNS; column++)
        json_array_append_new(columns, json_string(host_link_columns[column]));
    return json_pack("{ss so* so so*}", "title", title_of(links, matrix->kind).text, "columns", columns,
                     "values", cells_json(links, matrix, false), "enqueue",
                     has_enqueue_times(links, matrix->kind) ? cells_json(links, matrix, true) : NULL);
}

static json_t *location_json(struct transfer_end location)
{
    if (location.is_host)
        return json_string("host");
    return location.rank == UNKNOWN_RANK ? json_null() : json_integer(location.rank);
}

static json_t *devices_json(const struct link_matrices *links)
{
    json_t *devices = json_array();
    for (int number = 0; number < links->inventory.count; number++) {
        const struct device *device = &links->inventory.devices[number];
        json_t *peers = json_array();
        for (int peer = 0; peer < links->inventory.count; peer++)
            if (device->claimed_peers & rank_bit(peer))
                json_array_append_new(peers, json_integer(peer));
        json_array_append_new(devices, json_pack("{ss ss so}", "name", device->card.name, "bus_id",
                                                 device->card.bus_id, "can_access", peers));
    }
    return devices;
}

json_t *show_json(const struct link_matrices *links)
{
    static const char *const media[] = {
        [MEDIUM_GPUS] = "gpus", [MEDIUM_ONE_GPU] = "ranks on one gpu", [MEDIUM_SHARED_MEMORY] = "processes"};
    static const char *const kinds[] = {[CORRUPT] = "corrupt", [HUNG] = "hang", [FAILED] = "error"};
    json_t *matrices = json_array();
    for (int index = 0; index < links->matrix_count; index++)
        json_array_append_new(matrices, matrix_json(links, &links->matrices[index]));
    json_t *faults = json_array();
    for (const struct fault *fault = links->faults; fault < links->faults + links->fault_count; fault++)
        json_array_append_new(faults,
                              json_pack("{ss so so sb ss}", "kind", kinds[fault->verdict], "from",
                                        location_json(fault->from), "to", location_json(fault->to), "p2p",
                                        fault->uses_p2p, "message", fault_describe(links, fault).text));
    return json_pack("{ss sb sI so so so}", "between", media[links->medium], "simulated",
                     links->inventory.is_simulated, "bytes", (json_int_t)links->bytes, "devices",
                     devices_json(links), "matrices", matrices, "faults", faults);
}
