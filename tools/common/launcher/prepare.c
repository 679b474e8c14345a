/* Fits a job to the machine: the number of its ranks, their CPUs and their environment. */
#include "cuda/devices.h"
#include "tools/common/isolate.h"
#include "tools/common/launcher/launcher.h"
#include "tools/common/output.h"
#include "topo/source.h"

#include <hwloc/glibc-sched.h>
#include <stdlib.h>

struct gpus {
    bool needs_topology;
    int count;
    struct machine machine;
};

static shmccl_status look_for_gpus(void *data)
{
    struct gpus *gpus = data;
    struct card cards[MACHINE_MAX_GPUS];
    TRY(devices_list(cards, &gpus->count));
    return gpus->needs_topology && gpus->count > 0 ? machine_read(NULL, cards, gpus->count, &gpus->machine)
                                                   : SHMCCL_OK;
}

/* Rank r is taken to use GPU r, and ranks beyond the last GPU to start again at the first. */
static void find_preferred_cpus(hwloc_topology_t topology, const struct machine *machine, int size,
                                cpu_set_t *preferred)
{
    hwloc_bitmap_t near = hwloc_bitmap_alloc();
    for (int rank = 0; rank < size; rank++) {
        CPU_ZERO(&preferred[rank]);
        if (near &&
            hwloc_bitmap_list_sscanf(near, machine_gpu(machine, rank % machine->gpu_count)->cpus) == 0)
            hwloc_cpuset_to_glibc_sched_affinity(topology, near, &preferred[rank], sizeof *preferred);
    }
    hwloc_bitmap_free(near);
}

/* Chooses the number of ranks if that is 0, and their cores. Returns the exit status. */
static int fit_to_machine(struct job *job, hwloc_topology_t topology, bool binds)
{
    /* Starting CUDA takes a while, so it is asked only if its answer matters. */
    static struct gpus gpus;
    gpus.needs_topology =
        binds && job->size != 1 && hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE) > 1;
    if ((job->size == 0 || gpus.needs_topology) && isolate("the search for GPUs", SECONDS_TO_START_CUDA,
                                                           look_for_gpus, &gpus, sizeof gpus) != SHMCCL_OK) {
        if (job->size == 0 && gpus.count == 0)
            return output_error("%s; -n gives the number of ranks", shmccl_last_error());
        output_error("warning: ranks are bound without regard to their GPUs: %s", shmccl_last_error());
        gpus.machine.gpu_count = 0;
    }
    if (job->size == 0 && gpus.count == 0)
        output_error("found no GPU, so there is one rank; -n asks for more");
    if (job->size == 0)
        job->size = gpus.count > 0 ? gpus.count : 1;

    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        CPU_ZERO(&allowed);
    cpu_set_t preferred[SHMCCL_MAX_RANKS];
    bool has_preferences = gpus.machine.gpu_count > 0;
    if (has_preferences)
        find_preferred_cpus(topology, &gpus.machine, job->size, preferred);
    binding_divide(topology, &allowed, has_preferences ? preferred : NULL, job->size, job->shares);
    for (int rank = 0; rank < job->size; rank++)
        job->shares[rank].is_bound &= binds;
    return EXIT_SUCCESS;
}

int launcher_prepare(struct job *job, bool binds)
{
    hwloc_topology_t topology;
    if (source_load_cpus(&topology) != SHMCCL_OK)
        return output_error("%s", shmccl_last_error());
    int status = fit_to_machine(job, topology, binds);
    hwloc_topology_destroy(topology);
    if (status != EXIT_SUCCESS)
        return status;
    return job_export_variables(job) == SHMCCL_OK ? EXIT_SUCCESS : output_error("%s", shmccl_last_error());
}
