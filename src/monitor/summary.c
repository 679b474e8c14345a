#include "monitor/summary.h"

#define LEAST_OBSERVED_SECONDS 0.1
/* Of a rank's time. Below it, faster calls would hardly shorten the job. */
#define NEGLIGIBLE_SHARE 0.05
/* Of the waiting. It is above a half, which either of two ranks reaches by chance. */
#define STRAGGLER_SHARE 0.6
/* Small calls that take less on average wait for a header to arrive, rather than for a peer that is late. */
#define LATENCY_SECONDS 50e-6

struct phrase summary_name_rank(const struct profile_rank *rank)
{
    return phrase_format("rank %d (pid %d)", rank_name_number(rank->name), rank_name_pid(rank->name));
}

static void list_ranks(const struct profile *profile, struct summary *summary)
{
    for (const struct profile_rank *rank = profile->ranks; rank < profile->ranks + PROFILE_RANKS; rank++) {
        if (!rank->name)
            continue;
        int place = summary->rank_count++;
        for (; place > 0 && rank_name_number(summary->ranks[place - 1]->name) > rank_name_number(rank->name);
             place--)
            summary->ranks[place] = summary->ranks[place - 1];
        summary->ranks[place] = rank;
    }
}

static void add_up_ranks(struct summary *summary)
{
    double all_caused = 0;
    double most_caused = 0;
    for (int index = 0; index < summary->rank_count; index++) {
        const struct profile_rank *rank = summary->ranks[index];
        double caused = figure_seconds(rank->figures[RANK_CAUSED]);
        summary->observed += figure_seconds(rank->figures[RANK_OBSERVED]) / summary->rank_count;
        summary->waiting += figure_seconds(rank->figures[RANK_WAITING]) / summary->rank_count;
        summary->moving += figure_seconds(rank->figures[RANK_MOVING]) / summary->rank_count;
        all_caused += caused;
        if (caused > most_caused) {
            most_caused = caused;
            summary->latest = rank;
        }
    }
    summary->latest_share = share_of(most_caused, all_caused);
}

static bool has_small_calls(int row)
{
    return row % SIZE_RANGES == 0 && row % LANE_ROWS / SIZE_RANGES != OPERATION_ALL_TO_ALL_V;
}

/* The part of the time in calls that small ones take for their latency. */
static double find_latency_share(const struct profile *profile)
{
    double latency = 0;
    double all = 0;
    for (int row = 0; row < PROFILE_ROWS; row++) {
        const _Atomic uint64_t *figures = profile->rows[row];
        double moving = figure_seconds(figures[ROW_MOVING]);
        double seconds = moving + figure_seconds(figures[ROW_WAITING]);
        all += seconds;
        if (has_small_calls(row))
            latency += seconds < LATENCY_SECONDS * (double)figures[ROW_CALLS] ? seconds : moving;
    }
    return share_of(latency, all);
}

/* Parts of the time in which data moved, from 0 to 1. */
struct moving_shares {
    double roundable;
    double compressible;
    double on_host;
};

static struct moving_shares divide_moving(const struct profile *profile)
{
    struct moving_shares seconds = {0};
    double all = 0;
    for (int row = 0; row < PROFILE_ROWS; row++) {
        double moving = figure_seconds(profile->rows[row][ROW_MOVING]);
        all += moving;
        seconds.roundable += figure_seconds(profile->rows[row][ROW_ROUNDABLE]);
        seconds.compressible += figure_seconds(profile->rows[row][ROW_COMPRESSIBLE]);
        seconds.on_host += row / LANE_ROWS == LANE_HOST ? moving : 0;
    }
    return (struct moving_shares){share_of(seconds.roundable, all), share_of(seconds.compressible, all),
                                  share_of(seconds.on_host, all)};
}

static void conclude(struct summary *summary, const char *verdict, struct phrase advice)
{
    summary->verdict = verdict;
    summary->advice = advice;
}

static void advise_on_waiting(struct summary *summary)
{
    if (summary->latest_share > STRAGGLER_SHARE)
        conclude(summary, "straggler",
                 phrase_format("the ranks wait for %s more than they move data; give it less work, or find "
                               "what slows it, such as its data loader or its GPU's clocks",
                               summary_name_rank(summary->latest).text));
    else
        conclude(
            summary, "imbalance",
            phrase_format("the ranks wait for each other more than they move data, and no single rank is "
                          "the cause; even out the work between calls, such as the lengths of batches"));
}

static void advise_on_moving(struct summary *summary, struct moving_shares shares)
{
    if (shares.roundable > 0.5)
        conclude(
            summary, "wire",
            phrase_format("large sums of floats through host memory take %.0f%% of the moving time; if they "
                          "are gradients, SHMCCL_WIRE=int8 moves about half their bytes or less%s",
                          100 * shares.roundable,
                          shares.compressible > 0.5 ? ", and lossless keeps every bit" : ""));
    else if (shares.compressible > 0.5)
        conclude(
            summary, "wire",
            phrase_format("large bfloat16 calls through host memory take %.0f%% of the moving time; "
                          "SHMCCL_WIRE=lossless usually moves a quarter fewer bytes, and keeps every bit",
                          100 * shares.compressible));
    else if (shares.on_host > 0.5)
        conclude(
            summary, "host",
            phrase_format("calls on host buffers take %.0f%% of the moving time, so memory is the limit; "
                          "give each rank a core of its own, and move fewer bytes",
                          100 * shares.on_host));
    else
        conclude(
            summary, "link",
            phrase_format("the ranks move data more than they wait, so the link is the limit; overlap the "
                          "calls with computation, and try shmccl tune"));
}

void summary_make(const struct profile *profile, struct summary *summary)
{
    *summary = (struct summary){0};
    list_ranks(profile, summary);
    add_up_ranks(summary);
    double in_calls = share_of(summary->waiting + summary->moving, summary->observed);
    double latency = find_latency_share(profile);
    if (summary->observed < LEAST_OBSERVED_SECONDS)
        conclude(summary, "too_short", phrase_format("none, since the job is too short to be sampled"));
    else if (in_calls < NEGLIGIBLE_SHARE)
        conclude(
            summary, "nothing",
            phrase_format("the ranks are in calls for %.1f%% of the time, so there is little to gain here",
                          100 * in_calls));
    else if (latency > 0.5)
        conclude(
            summary, "small_calls",
            phrase_format("the latency of calls of up to 16 KiB takes %.0f%% of the time in calls; join them "
                          "into fewer and larger calls",
                          100 * latency));
    else if (summary->waiting > summary->moving)
        advise_on_waiting(summary);
    else
        advise_on_moving(summary, divide_moving(profile));
}
