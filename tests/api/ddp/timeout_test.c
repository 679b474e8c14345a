/* Two hours cannot be waited out, so this looks into the communicator. */
#include "comm/comm.h"

#include <shmccl/ddp.h>

#include <criterion/criterion.h>
#include <stdlib.h>

Test(timeout, is_two_hours_by_default)
{
    clearenv();
    shmccl_ddp *ddp;
    cr_assert_eq(shmccl_ddp_init(SHMCCL_DDP_CPU, NULL, &ddp), SHMCCL_OK, "%s", shmccl_last_error());
    double seconds = shmccl_ddp_comm(ddp)->team.timeout;
    cr_expect_float_eq(seconds, 2 * 3600, 1e-3);
    shmccl_ddp_close(ddp);
}
