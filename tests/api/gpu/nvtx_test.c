/*
 * NVTX ranges, as a profiler would see them. NVTX loads the profiler that a variable names: here, this
 * program.
 */
#include "api/common/cases.h"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char recorded[256];

static void record(const char *first, const char *second)
{
    size_t length = strlen(recorded);
    snprintf(recorded + length, sizeof recorded - length, "%s%s", first, second);
}

static nvtxDomainHandle_t create_domain(const char *name)
{
    record(name, ": ");
    return (nvtxDomainHandle_t)recorded;
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *attributes)
{
    record("[", domain ? attributes->message.ascii : "?");
    return 0;
}

static int pop(nvtxDomainHandle_t domain)
{
    record(domain ? "]" : "?", "");
    return 0;
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return 1;
}

static void profiled(struct rank *rank)
{
    CHECK_OK(shmccl_all_reduce(NULL, NULL, 0, SHMCCL_INT8, SHMCCL_SUM, rank->comm, rank->stream));
    CHECK_OK(shmccl_broadcast(NULL, NULL, 0, SHMCCL_INT8, 0, rank->comm, SHMCCL_HOST));
    CHECK_OK(shmccl_group_start());
    CHECK_OK(shmccl_barrier(rank->comm));
    CHECK_OK(shmccl_group_end());
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    CHECK(strcmp(recorded, "shmccl: [all_reduce][broadcast][group]") == 0, "the profiler heard \"%s\"",
          recorded);
}

GPU_TEST(nvtx_ranges, surround_collectives_and_groups, "2x4090")
{
    /* glibc's dlopen takes the empty name for the program itself. */
    setenv("NVTX_INJECTION64_PATH", "", 1);
    ranks_run((struct team){.size = 2, .on_gpu = true}, profiled, NULL);
}
