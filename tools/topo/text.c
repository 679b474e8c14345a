/* Prints the report as text. */
#include "tools/common/output.h"
#include "tools/topo/report.h"

#include <langinfo.h>
#include <locale.h>
#include <string.h>

#define PLAN_COLUMN 21
#define GPUS_IN_A_ROW 8

static const char *const path_meanings[] = {
    [SHMCCL_PATH_PIX] = "through one PCIe switch",
    [SHMCCL_PATH_PXB] = "through several PCIe switches",
    [SHMCCL_PATH_PHB] = "through a host bridge, which is in the CPU",
    [SHMCCL_PATH_NODE] = "between host bridges of one NUMA node",
    [SHMCCL_PATH_SYS] = "between NUMA nodes",
};

/* Each is indexed by whether a part is the last of its parent's. */
struct tree_glyphs {
    const char *before[2];
    const char *below[2];
};

static const struct tree_glyphs *choose_glyphs(void)
{
    static const struct tree_glyphs plain = {{"|- ", "`- "}, {"|  ", "   "}};
    static const struct tree_glyphs drawn = {{"\u251c\u2500 ", "\u2514\u2500 "}, {"\u2502  ", "   "}};
    locale_t users = newlocale(LC_CTYPE_MASK, "", NULL);
    bool has_unicode = users && strcmp(nl_langinfo_l(CODESET, users), "UTF-8") == 0;
    if (users)
        freelocale(users);
    return has_unicode ? &drawn : &plain;
}

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

static void print_heading(const char *heading)
{
    printf("\n%s%s%s\n", output_style(STYLE_BOLD), heading, output_style(STYLE_PLAIN));
}

static void print_detail(const char *before, const char *detail)
{
    if (detail[0])
        printf("%s%s", before, detail);
}

static void print_part(const struct machine *machine, int index)
{
    const struct part *part = &machine->parts[index];
    uint64_t below = machine_gpus_below(machine, index);
    int gpus = __builtin_popcountll(below);
    switch (part->kind) {
    case PART_MACHINE:
        printf("Machine: %d core%s, %d GPU%s", machine->core_count, plural(machine->core_count), gpus,
               plural(gpus));
        print_detail(", ", part->name);
        break;
    case PART_SOCKET:
        printf("Socket %d", part->number);
        print_detail(": ", part->name);
        break;
    case PART_NUMA_NODE:
        printf("NUMA node %d: %s", part->number, phrase_bytes(part->memory).text);
        print_detail(", CPUs ", part->cpus);
        break;
    case PART_HOST_BRIDGE:
        printf("Host bridge %s", part->bus_id);
        break;
    case PART_SWITCH:
        printf("Switch %s: %d GPU%s on one uplink", part->bus_id, gpus, plural(gpus));
        print_detail(", ", link_describe(&part->link).text);
        break;
    case PART_GPU:
        printf("%sGPU %d%s: %s, %s", output_style(STYLE_BOLD), __builtin_ctzll(below),
               output_style(STYLE_PLAIN), part->name, part->bus_id);
        print_detail(", ", link_describe(&part->link).text);
        break;
    }
    putchar('\n');
}

static int next_child(const struct machine *machine, int parent, int after)
{
    for (int part = after + 1; part < machine->part_count; part++)
        if (machine->parts[part].parent == parent)
            return part;
    return NO_PART;
}

static void print_tree(const struct machine *machine, int part, const char *margin,
                       const struct tree_glyphs *glyphs)
{
    print_part(machine, part);
    for (int child = part; (child = next_child(machine, part, child)) != NO_PART;) {
        bool is_last = next_child(machine, part, child) == NO_PART;
        struct phrase deeper;
        snprintf(deeper.text, sizeof deeper.text, "%s%s", margin, glyphs->below[is_last]);
        printf("%s%s", margin, glyphs->before[is_last]);
        print_tree(machine, child, deeper.text, glyphs);
    }
}

static void print_paths(const struct machine *machine)
{
    static const enum style styles[] = {STYLE_DIM,   STYLE_GOOD,  STYLE_GOOD,
                                        STYLE_PLAIN, STYLE_PLAIN, STYLE_WARNING};
    bool occurs[LENGTH_OF(path_meanings)] = {false};
    print_heading("Paths");
    printf("  GPU");
    for (int to = 0; to < machine->gpu_count; to++)
        printf("%5d", to);
    for (int from = 0; from < machine->gpu_count; from++) {
        printf("\n%5d", from);
        for (int to = 0; to < machine->gpu_count; to++) {
            shmccl_path path = machine_path(machine, from, to);
            printf("%s%5s%s", output_style(styles[path]), shmccl_path_name(path), output_style(STYLE_PLAIN));
            occurs[path] = true;
        }
    }
    printf("\n\n");
    for (shmccl_path path = SHMCCL_PATH_PIX; path <= SHMCCL_PATH_SYS; path++)
        if (occurs[path])
            printf("  %-6s%s\n", shmccl_path_name(path), path_meanings[path]);
}

/* A hop with P2P is drawn with =. */
static void print_ring(const struct topo_report *report)
{
    const uint8_t *ring = report->fabric.ring;
    int p2p_hops = 0;
    print_heading("Ring");
    printf("  %d", ring[0]);
    for (int position = 0; position < report->ring_size; position++) {
        int next = ring[(position + 1) % report->ring_size];
        bool has_p2p = report->fabric.p2p[ring[position]] & rank_bit(next);
        char stroke = has_p2p ? '=' : '-';
        printf("%s %c%s%c %d", position > 0 && position % GPUS_IN_A_ROW == 0 ? "\n   " : "", stroke,
               shmccl_path_name(machine_path(&report->machine, ring[position], next)), stroke, next);
        p2p_hops += has_p2p;
    }
    if (p2p_hops > 0)
        printf("\n  P2P (=) is %s on %d of %d hops.\n", report->is_proven ? "proven" : "assumed", p2p_hops,
               report->ring_size);
    else
        printf("\n  No hop has P2P, so data goes through host memory.\n");
}

static void print_figures(const struct topo_report *report)
{
    static const char *const headings[] = {
        [FIGURES_MEASURED] = "Link to the host, as measured with all GPUs busy",
        [FIGURES_STATED] = "Link to the host, as stated in SHMCCL_LINK and not measured",
        [FIGURES_TYPICAL] = "Link to the host, as is typical and not measured"};
    static const char *const meanings[FIGURE_COUNT] = {[FIGURE_COPY] = "a copy engine, one way",
                                                       [FIGURE_DUPLEX] = "each way, with copies both ways",
                                                       [FIGURE_READ] = "a kernel's loads",
                                                       [FIGURE_WRITE] = "a kernel's stores",
                                                       [FIGURE_CPU] =
                                                           "a CPU thread's sums; 0 if no core is free",
                                                       [FIGURE_TRIP] = "one load that a kernel waits for",
                                                       [FIGURE_CALL] = "one call of the CUDA runtime"};
    print_heading(headings[report->figure_source]);
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
        printf("  %-6s%6.1f %-6s%s\n", figure_names[figure], report->figures.of[figure] / 1e3,
               figure < FIGURE_TRIP ? "GB/s" : "us", meanings[figure]);
}

/* "up to 16.0 KiB" or "below 1.0 MiB", whichever is the rounder number. */
static struct phrase describe_range(const struct topo_report *report, int index)
{
    uint64_t last = report->ranges[index].last_bytes;
    uint64_t next = last + shmccl_dtype_size(report->request.dtype);
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    if (last == UINT64_MAX)
        text_add(&text, index == 0 ? "any size" : "larger");
    else if (next % KIB == 0)
        text_add(&text, "below %s", phrase_bytes(next).text);
    else
        text_add(&text, "up to %s", phrase_bytes(last).text);
    return phrase;
}

static void print_plans(const struct topo_report *report)
{
    struct phrase heading;
    snprintf(heading.text, sizeof heading.text, "Plans for an all-reduce of %s on %d %s",
             shmccl_dtype_name(report->request.dtype), report->plan_ranks,
             report->plans_for_host ? "ranks, in host memory" : "GPUs");
    print_heading(heading.text);
    for (int index = 0; index < report->range_count; index++) {
        const struct plan_range *range = &report->ranges[index];
        output_entry(describe_range(report, index).text, PLAN_COLUMN, plan_describe(&range->plan).text);
        if (range->plan.nanoseconds > 0)
            printf("%*spredicted from those figures: %.1f us for %s\n", PLAN_COLUMN, "",
                   (double)range->plan.nanoseconds / 1e3, phrase_bytes(range->sample_bytes).text);
    }
}

void topo_report_print(const struct topo_report *report)
{
    print_tree(&report->machine, 0, "", choose_glyphs());
    if (report->ring_size > 1) {
        print_paths(&report->machine);
        print_ring(report);
        print_figures(report);
    }
    print_plans(report);
    if (report->note_count > 0)
        print_heading("Notes");
    for (int note = 0; note < report->note_count; note++) {
        printf("  - ");
        output_wrapped(4, report->notes[note]);
    }
}
