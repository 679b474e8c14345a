// The backend of a group that spans machines: Backend, with the collectives and messages of this folder.
#pragma once

#include "../backend.h"
#include "collectives.h"
#include "message.h"

namespace shmccl
{

class MultiNodeBackend : public Backend
{
  public:
    MultiNodeBackend(const Placement &placement, milliseconds timeout, const std::string &job, Gloo all_ranks,
                     std::optional<Gloo> leaders)
        : Backend(placement.rank, placement.size(), timeout, job, placement.local_rank_of(placement.rank),
                  placement.local_size()),
          network_(new Network(*local_, all_ranks, leaders.value_or(nullptr)))
    {
        // A forked child has neither the watcher nor Gloo's threads, which the destructors would join.
        local_->network.reset(network_, [process = ForkDetector()](Network *network) {
            if (!process.is_inherited())
                delete network;
        });
        collectives_ = std::make_unique<MultiNodeCollectives>(*network_, placement);
    }

  private:
    WorkPtr start_message(CallKind kind, const at::Tensor &tensor, int peer, int tag) override
    {
        TORCH_CHECK_NOT_IMPLEMENTED(tensor.is_cpu(),
                                    "shmccl: this group spans machines, where Gloo sends CPU tensors only");
        TORCH_CHECK_VALUE(kind.type == OpType::RECVANYSOURCE || (peer >= 0 && peer < size_ && peer != rank_),
                          "shmccl: the peer is rank ", peer, ", but must be another of the group's ", size_,
                          " ranks");
        TORCH_CHECK_VALUE(tag >= 0, "shmccl: this group spans machines, where Gloo takes no negative tag");
        auto use = local_->comm()->use();
        return start_network_message(*network_, local_->comm(), use.get(), kind, tensor, peer, tag);
    }

    Network *network_; // owned by local_, and valid while a Use is held
};

} // namespace shmccl
