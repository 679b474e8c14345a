// Checks that the ranks are in the same collective before Gloo moves its data.
//
// Gloo compares nothing: calls that differ give wrong data, or end the process. So the ranks first exchange a
// line of text that describes the call, and a difference fails the group.
#pragma once

#include "network.h"
#include "placement.h"

namespace shmccl
{

class CallCheck
{
  public:
    CallCheck(Network &network, const Placement &placement) : network_(network), placement_(placement)
    {
    }

    // Does nothing on a rank that is no leader.
    void among_leaders(const Call &call, const std::string &description) const
    {
        if (network_.leaders)
            compare(network_.leaders, call, description, {}, {});
    }

    // `sent` and `received`, if given, have the bytes for and from each peer, which are compared too.
    void among_all(const Call &call, const std::string &description, const Sizes &sent = {},
                   const Sizes &received = {}) const
    {
        // Another leader may be in a call that only the leaders check, and would never answer below.
        among_leaders(call, description);
        compare(network_.all_ranks, call, description, sent, received);
    }

  private:
    static constexpr int LINE_BYTES = 128;

    static char *line(const at::Tensor &table, int peer)
    {
        return static_cast<char *>(table.data_ptr()) + peer * LINE_BYTES;
    }

    void compare(const Gloo &group, const Call &call, const std::string &description, const Sizes &sent,
                 const Sizes &received) const
    {
        auto lines = [&](const Sizes &sizes) {
            at::Tensor table = at::zeros({group->getSize(), LINE_BYTES}, at::kByte);
            for (int peer : c10::irange(group->getSize()))
                (sizes.empty() ? description
                               : c10::str(description, " with ", sizes[peer], " bytes for this rank"))
                    .copy(line(table, peer), LINE_BYTES - 1);
            return table;
        };
        at::Tensor outgoing = lines(sent), expected = lines(received), incoming = at::empty_like(outgoing);
        Sizes equal;
        network_.run(group, call,
                     [&](auto &gloo) { return gloo.alltoall_base(incoming, outgoing, equal, equal); });
        for (int peer : c10::irange(group->getSize())) {
            if (strcmp(line(incoming, peer), line(expected, peer)) == 0)
                continue;
            int rank = group == network_.all_ranks ? peer : placement_.leader_of(peer);
            fail_group(call.comm,
                       c10::str("shmccl: the ranks disagree: rank ", rank, " is in ", line(incoming, peer),
                                ", but rank ", placement_.rank, " expects ", line(expected, peer)));
        }
    }

    Network &network_;
    const Placement &placement_;
};

} // namespace shmccl
