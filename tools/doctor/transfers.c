/* The checks that move data: over each pair that claims P2P, and then through the library. */
#include "comm/comm.h"
#include "tools/common/isolate.h"
#include "tools/common/links/measure.h"
#include "tools/common/loop/spawn.h"
#include "tools/common/loop/trial.h"
#include "tools/common/output.h"
#include "tools/doctor/checks.h"

#define LOAD_BYTES (4 * MIB)
#define P2P_BYTES (4 * MIB)
#define SIMULATED_P2P_BYTES (16 * KIB)
#define MOST_NAMED_FAULTS 4
#define CAUSES "The usual causes are the IOMMU, ACS and a patched driver."

shmccl_status load_by_copies(int gpu)
{
    static uint64_t added;
    if (!(added & rank_bit(gpu)))
        TRY(transfers_add_rank(gpu, gpu, LOAD_BYTES));
    added |= rank_bit(gpu);
    struct timed_transfer down = {gpu, {gpu, .is_host = true}, {gpu, .is_host = false}, .by_kernel = false};
    return transfers_run(&down, 1, LOAD_BYTES, 1);
}

static int count_pairs(const uint64_t *masks, int size)
{
    int count = 0;
    for (int gpu = 0; gpu < size; gpu++)
        count += __builtin_popcountll(masks[gpu]);
    return count / 2;
}

static void report_faults(struct doctor *doctor, const struct link_matrices *links)
{
    char faults[ERROR_TEXT_BYTES];
    struct text text = text_over(faults, sizeof faults);
    for (int index = 0; index < links->fault_count; index++) {
        const struct fault *fault = &links->faults[index];
        doctor->working_p2p[fault->from.rank] &= ~rank_bit(fault->to.rank);
        doctor->working_p2p[fault->to.rank] &= ~rank_bit(fault->from.rank);
        doctor->must_avoid_p2p |= fault->verdict != CORRUPT;
        if (index < MOST_NAMED_FAULTS)
            text_add(&text, " %s", fault_describe(links, fault).text);
    }
    if (links->fault_count > MOST_NAMED_FAULTS)
        text_add(&text, " `shmccl p2p` lists %d more.", links->fault_count - MOST_NAMED_FAULTS);
    doctor->has_p2p_faults = true;
    doctor_add(doctor, LEVEL_PROBLEM, "p2p",
               doctor->must_avoid_p2p
                   ? "Set SHMCCL_P2P=off, and NCCL_P2P_DISABLE=1 for programs that use NCCL. " CAUSES
                   : "shmccl runs a shorter test of each pair, and avoids those that fail it; SHMCCL_P2P=off "
                     "avoids all. NCCL does not test: set NCCL_P2P_DISABLE=1. " CAUSES,
               "The driver claims P2P that does not work.%s", faults);
}

void check_p2p(struct doctor *doctor)
{
    static struct link_matrices links;
    int size = doctor->inventory.count;
    links.inventory = doctor->inventory;
    links.size = size;
    links.bytes = doctor->inventory.is_simulated ? SIMULATED_P2P_BYTES : P2P_BYTES;
    links.timeout = doctor->timeout;
    links.only_claimed_p2p = true;
    links_add_matrix(&links, (struct matrix_kind){ONE_WAY, .has_p2p = true, .by_kernel = true});
    links_add_matrix(&links,
                     (struct matrix_kind){ONE_WAY, .has_p2p = true, .by_kernel = true, .reads = true});
    links_add_matrix(&links, (struct matrix_kind){ONE_WAY, .has_p2p = true});
    for (int gpu = 0; gpu < size; gpu++)
        for (int peer = 0; peer < size; peer++)
            doctor->working_p2p[gpu] |=
                links_uses_p2p(&links, (struct cell_index){0, gpu, peer}) ? rank_bit(peer) : 0;
    int claimed = count_pairs(doctor->working_p2p, size);
    doctor->has_p2p_claims = claimed > 0;

    if (claimed == 0)
        doctor_add(doctor, LEVEL_OK, "p2p", NULL,
                   "The driver offers no P2P, as is normal for GeForce cards. Data goes through pinned host "
                   "memory.");
    else if (!doctor->settings.p2p)
        doctor_add(doctor, LEVEL_NOTE, "p2p", "To test it, run this again with SHMCCL_P2P=on.",
                   "The driver claims P2P, but SHMCCL_P2P is off, so it is neither tried nor used.");
    else if (links_measure(&links) != SHMCCL_OK)
        doctor_add(doctor, LEVEL_PROBLEM, "p2p", "See in `nvidia-smi` whether other programs hold the GPUs.",
                   "P2P could not be tested: %s.", shmccl_last_error());
    else if (links.fault_count > 0)
        report_faults(doctor, &links);
    else
        doctor_add(doctor, LEVEL_OK, "p2p", NULL,
                   "The driver claims P2P for %d of %d pairs of GPUs, and data crossed each intact, in both "
                   "directions.",
                   claimed, size * (size - 1) / 2);
}

struct test_job {
    int size;
    bool uses_gpu;
    bool avoids_p2p;

    uint64_t bytes; /* of the last message */
    uint64_t wrong;
    struct phrase plan;
    struct fabric fabric;
};

static shmccl_status reduce_messages(struct session *session, const struct buffers *buffers,
                                     struct test_job *test_job)
{
    /* One for each default plan. */
    const uint64_t sizes[] = {8, 32 * KIB, test_job->bytes};
    struct operation operation = {
        .collective = COLLECTIVE_ALL_REDUCE, .dtype = SHMCCL_FLOAT32, .is_in_place = true};
    for (size_t index = 0; index < LENGTH_OF(sizes); index++) {
        struct timing timing;
        operation_resize(&operation, sizes[index], test_job->size);
        TRY(trial_run(session, &(struct method){.checks = 1}, buffers, operation, &timing));
        test_job->wrong += timing.wrong;
    }
    test_job->plan = session->library->explain(&operation);
    if (test_job->uses_gpu)
        test_job->fabric = *gpu_fabric(shmccl_library_comm()->gpu);
    return SHMCCL_OK;
}

static shmccl_status run_rank(struct session *session, void *data)
{
    struct test_job *test_job = data;
    struct buffers buffers;
    TRY(buffers_allocate(&session->memory, test_job->bytes, true, &buffers));
    TRY(reduce_messages(session, &buffers, test_job));
    buffers_release(&session->memory, &buffers);
    return SHMCCL_OK;
}

static shmccl_status run_ranks(void *data)
{
    struct test_job *test_job = data;
    shmccl_config *config;
    TRY(shmccl_config_create(&config));
    TRY(shmccl_config_set_default(config, "log", "off"));
    /* The errors of a lossy wire would hide those of a link. */
    TRY(shmccl_config_set(config, "wire", "exact"));
    if (test_job->avoids_p2p)
        TRY(shmccl_config_set(config, "p2p", "off"));
    return spawn_run(&(struct spawn){test_job->size, test_job->uses_gpu, config, run_rank, test_job});
}

/* The library's test is short and only writes, so it can pass a pair that is at fault. */
static void check_avoidance(struct doctor *doctor, const struct fabric *fabric, int size)
{
    uint64_t missed[SHMCCL_MAX_GPU_RANKS];
    uint64_t gpus = 0;
    for (int gpu = 0; gpu < size; gpu++) {
        missed[gpu] = fabric->p2p[gpu] & ~doctor->working_p2p[gpu];
        gpus |= missed[gpu];
    }
    if (gpus)
        doctor_add(doctor, LEVEL_PROBLEM, "p2p", "Set SHMCCL_P2P=off.",
                   "shmccl does not avoid the faulty P2P among %s: its own test passed %d of the pairs that "
                   "failed here.",
                   phrase_gpus(gpus).text, count_pairs(missed, size));
}

static void check_routes(struct doctor *doctor, const struct fabric *fabric)
{
    char faults[ERROR_TEXT_BYTES];
    struct text text = text_over(faults, sizeof faults);
    fabric_describe_faults(fabric, &text);
    if (text.length > 0)
        doctor_add(
            doctor, LEVEL_WARNING, "routes",
            "Use a current driver on Linux itself, outside WSL2 or a sandbox, and a build for this GPU. If "
            "data was damaged, check the IOMMU and remove any overclocking.",
            "At attach %s. Stream calls go over %s.", faults,
            fabric->is_staged ? "the staged route, which is slower, blocks, and cannot be captured in a graph"
                              : "the other routes");
    else if (fabric->is_staged)
        doctor_add(doctor, LEVEL_NOTE, "routes", "To test the others, run this again without SHMCCL_ROUTE.",
                   "SHMCCL_ROUTE is staged, so no other route is tried.");
    else
        doctor_add(doctor, LEVEL_OK, "routes", NULL,
                   "Test data crossed the mapped and memcpy routes intact.");
}

static void check_fabric(struct doctor *doctor, const struct fabric *fabric, int size)
{
    check_routes(doctor, fabric);
    if (fabric->is_staged)
        return;
    uint64_t unused[SHMCCL_MAX_GPU_RANKS];
    for (int gpu = 0; gpu < size; gpu++)
        unused[gpu] = doctor->settings.p2p && !doctor->must_avoid_p2p
                          ? doctor->working_p2p[gpu] & ~fabric->p2p[gpu]
                          : 0;
    if (count_pairs(unused, size) > 0)
        doctor_add(doctor, LEVEL_WARNING, "ipc",
                   "Run all ranks in one container; WSL2 may have no CUDA IPC at all. SHMCCL_LOG=info shows "
                   "the call that failed.",
                   "P2P works within one process, but between processes it does not for %d of the pairs. "
                   "Those go through host memory.",
                   count_pairs(unused, size));
    if (!fabric->has_stream_waits && !fabric_has_dropped(fabric, ROUTE_MEMCPY))
        doctor_add(
            doctor, LEVEL_NOTE, "stream waits",
            "To get them, use a current driver on Linux itself, outside WSL2.",
            "The driver has no stream waits, so kernels move large messages in place of the copy engines.");
}

void check_all_reduce(struct doctor *doctor)
{
    const struct inventory *inventory = &doctor->inventory;
    int gpus = inventory->count;
    struct test_job test_job = {.size = gpus == 1 && inventory->devices->is_exclusive ? 1 : larger(gpus, 2),
                                .uses_gpu = gpus > 0,
                                .avoids_p2p = doctor->must_avoid_p2p,
                                .bytes = inventory->is_simulated ? MIB : 8 * MIB};
    struct phrase subject;
    snprintf(subject.text, sizeof subject.text, "%s all-reduce of %d ranks %s",
             test_job.avoids_p2p ? "With SHMCCL_P2P=off, an" : "An", test_job.size,
             gpus > 1 ? "on all GPUs"
             : gpus   ? "on the one GPU"
                      : "on host buffers");
    output_progress("Running an all-reduce");
    if (isolate("it", SECONDS_TO_START_CUDA + doctor->timeout, run_ranks, &test_job, sizeof test_job) !=
        SHMCCL_OK) {
        doctor_add(doctor, LEVEL_PROBLEM, "all-reduce",
                   "Mend any problem above first. SHMCCL_LOG=info shows each step of the set-up.",
                   "%s failed: %s.", subject.text, shmccl_last_error());
        return;
    }
    if (doctor->has_p2p_faults)
        check_avoidance(doctor, &test_job.fabric, test_job.size);
    if (gpus > 0)
        check_fabric(doctor, &test_job.fabric, test_job.size);
    if (test_job.wrong)
        doctor_add(
            doctor, LEVEL_PROBLEM, "all-reduce",
            "Do not train like this. Try SHMCCL_P2P=off, remove any overclocking, and run `shmccl p2p`.",
            "%s gave %llu wrong elements.", subject.text, (unsigned long long)test_job.wrong);
    else
        doctor_add(doctor, LEVEL_OK, "all-reduce", NULL, "%s gave the right sums. For %s it chose %s.",
                   subject.text, phrase_bytes(test_job.bytes).text, test_job.plan.text);
}
