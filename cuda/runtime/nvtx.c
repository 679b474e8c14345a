#include "cuda/nvtx.h"

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static nvtxDomainHandle_t domain; /* NULL unless a profiler listens */

static void create_domain(void)
{
    domain = nvtxDomainCreateA("shmccl");
}

bool nvtx_is_active(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_domain);
    return domain;
}

void nvtx_push(const char *name)
{
    if (!nvtx_is_active())
        return;
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                        .size = sizeof attributes,
                                        .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                        .message.ascii = name};
    nvtxDomainRangePushEx(domain, &attributes);
}

void nvtx_pop(void)
{
    if (domain)
        nvtxDomainRangePop(domain);
}
