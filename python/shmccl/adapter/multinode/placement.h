// Which machine each rank of a group is on. A machine's first rank is its leader.
#pragma once

#include <algorithm>
#include <vector>

namespace shmccl
{

struct Placement {
    int rank;               // of this process
    std::vector<int> nodes; // each rank's machine, which is also the rank of its leader among the leaders

    int size() const
    {
        return nodes.size();
    }

    int local_size() const
    {
        return std::ranges::count(nodes, nodes[rank]);
    }

    int local_rank_of(int peer) const
    {
        return std::count(nodes.begin(), nodes.begin() + peer, nodes[peer]);
    }

    int leader_of(int node) const
    {
        return std::ranges::find(nodes, node) - nodes.begin();
    }
};

} // namespace shmccl
