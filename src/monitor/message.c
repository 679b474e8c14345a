#include "monitor/message.h"

#include <inttypes.h>

struct phrase message_describe(const struct message *message)
{
    const char *dtype = shmccl_dtype_name(message->dtype);
    return phrase_format("%s%s (%" PRIu64 " x %s, %s rank %d%s)",
                         message->stream == SHMCCL_HOST ? "" : "stream ", message->is_send ? "send" : "recv",
                         message->count, dtype ? dtype : "an unknown type", message->is_send ? "to" : "from",
                         message->peer, message->tag ? phrase_format(", tag %d", message->tag).text : "");
}

struct phrase message_activity(const struct team *team, const struct message *message)
{
    return phrase_format("rank %d's %s", team->rank, message_describe(message).text);
}

shmccl_status message_fail_mismatch(struct team *team, const struct message *receive, uint64_t count,
                                    shmccl_dtype dtype)
{
    struct message send = {true, team->rank, receive->tag, dtype, count, .stream = receive->stream};
    return team_fail(team, SHMCCL_ERR_MISMATCH, "the ranks disagree: %s called %s, but %s called %s",
                     team_name_rank(team, receive->peer).text, message_describe(&send).text,
                     team_name_rank(team, team->rank).text, message_describe(receive).text);
}

shmccl_status message_refuse_unmatched(const struct message *message)
{
    return error_set(
        SHMCCL_ERR_ARGUMENT,
        "%s would wait for ever: peer is this rank itself, which has made no %s for it; put both "
        "in one group",
        message_describe(message).text, message->is_send ? "recv" : "send");
}
