#include "api/common/cases.h"

static bool is_idle(const struct rank *rank)
{
    int answer = -1;
    CHECK_OK(shmccl_comm_query(rank->comm, &answer));
    return answer == 1;
}

static void query_around_a_late_peer(struct rank *rank)
{
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 99});
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    if (rank->index == 0) {
        CHECK_OK(trial_issue(trial, rank->stream));
        CHECK(!is_idle(rank), "idle before the peer has made its call");
    }
    ranks_barrier();
    if (rank->index == 1)
        CHECK_OK(trial_issue(trial, rank->stream));
    trial_verify(trial, rank->stream);
    CHECK(is_idle(rank), "not idle after the call has ended");
    REFUSED(shmccl_comm_query(rank->comm, NULL), "is_idle is NULL");
    trial_free(trial);
}

GPU_TEST(query, a_rank_is_idle_only_once_its_stream_calls_have_ended, "2x4090")
{
    if (box_excuses(BLOCKING_LAUNCHES, "every launch blocks"))
        return;
    run_plan("auto", "auto", (struct team){.size = 2, .settings = "shared_gpu=spin"},
             query_around_a_late_peer, NULL);
}
