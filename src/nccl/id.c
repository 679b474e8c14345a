#include "nccl/id.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define MAGIC "shmccl1"
#define BOOT_BYTES 40

struct id {
    char magic[sizeof MAGIC];
    char job[JOB_BYTES];
    char boot[BOOT_BYTES]; /* the kernel's, which containers share though their host names differ */
    char host[32];         /* for messages */
};

_Static_assert(sizeof(struct id) == sizeof(ncclUniqueId), "an id has 128 bytes");

/* Leaves it empty where there is no /proc. */
static void read_boot(char boot[BOOT_BYTES])
{
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (!file || !fgets(boot, BOOT_BYTES, file))
        boot[0] = '\0';
    if (file)
        fclose(file);
}

ncclResult_t id_draw(const char *name, void *random, size_t bytes)
{
    if (getrandom(random, bytes, 0) == (ssize_t)bytes)
        return ncclSuccess;
    return result_fail(name, ncclSystemError, "cannot get random bytes: %s", strerror(errno));
}

void id_write_job(const char job[JOB_BYTES], ncclUniqueId *id)
{
    struct id made = {.magic = MAGIC};
    memcpy(made.job, job, JOB_BYTES);
    read_boot(made.boot);
    gethostname(made.host, sizeof made.host - 1);
    memcpy(id, &made, sizeof made);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    REFUSE_NULL(__func__, id);
    char job[JOB_BYTES] = "";
    /* With this variable, every rank may make the id for itself. */
    const char *agreed = getenv("NCCL_COMM_ID");
    if (agreed && *agreed) {
        snprintf(job, sizeof job, "nccl-%s", agreed + strlen(agreed) - strnlen(agreed, JOB_BYTES - 6));
    } else {
        uint64_t random[2];
        NCCL_TRY(id_draw(__func__, random, sizeof random));
        snprintf(job, sizeof job, "nccl-%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    }
    id_write_job(job, id);
    return ncclSuccess;
}

ncclResult_t id_read_job(const char *name, const ncclUniqueId *id, char job[JOB_BYTES])
{
    struct id given;
    memcpy(&given, id, sizeof given);
    if (memcmp(given.magic, MAGIC, sizeof MAGIC) != 0 || given.job[JOB_BYTES - 1] != '\0')
        return result_fail(name, ncclInvalidArgument,
                           "id is not from shmccl's ncclGetUniqueId; all ranks must use this library, and "
                           "the id that one of them made");
    char boot[BOOT_BYTES];
    read_boot(boot);
    if (boot[0] && given.boot[0] && strncmp(boot, given.boot, BOOT_BYTES) != 0)
        return result_fail(
            name, ncclInvalidUsage,
            "id was made on another machine (%.*s), or before this one was restarted; " ONE_NODE_ONLY,
            (int)sizeof given.host, given.host);
    memcpy(job, given.job, JOB_BYTES);
    return ncclSuccess;
}
