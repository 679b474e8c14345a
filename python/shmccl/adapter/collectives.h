// The collectives on dense tensors, each as one call of the library. multinode/collectives.h overrides them.
//
// A `shard` is one rank's share, and `whole` has the shards of all ranks in rank order.
#pragma once

#include "tensors.h"

namespace shmccl
{

class Collectives
{
  public:
    virtual ~Collectives() = default;

    virtual void all_reduce(Call &call, const at::Tensor &tensor, const Reduction &reduction)
    {
        check(shmccl_all_reduce(tensor.data_ptr(), tensor.data_ptr(), count_of(tensor), dtype_of(tensor),
                                call.op(reduction), call.comm, call.stream));
    }

    virtual void reduce(Call &call, const at::Tensor &tensor, const Reduction &reduction, int root)
    {
        check(shmccl_reduce(tensor.data_ptr(), tensor.data_ptr(), count_of(tensor), dtype_of(tensor),
                            call.op(reduction), root, call.comm, call.stream));
    }

    // Here and in `all_gather`, empty `counts` mean equal shards.
    virtual void reduce_scatter(Call &call, const at::Tensor &whole, const at::Tensor &shard,
                                const Counts &counts, const Reduction &reduction)
    {
        if (counts.empty())
            check(shmccl_reduce_scatter(whole.const_data_ptr(), shard.data_ptr(), count_of(shard),
                                        dtype_of(shard), call.op(reduction), call.comm, call.stream));
        else
            check(shmccl_reduce_scatter_v(whole.const_data_ptr(), shard.data_ptr(), counts.data(), nullptr,
                                          dtype_of(shard), call.op(reduction), call.comm, call.stream));
    }

    virtual void broadcast(Call &call, const at::Tensor &tensor, int root)
    {
        check(shmccl_broadcast(tensor.data_ptr(), tensor.data_ptr(), count_of(tensor), dtype_of(tensor), root,
                               call.comm, call.stream));
    }

    virtual void all_gather(Call &call, const at::Tensor &shard, const at::Tensor &whole,
                            const Counts &counts)
    {
        if (counts.empty())
            check(shmccl_all_gather(shard.const_data_ptr(), whole.data_ptr(), count_of(shard),
                                    dtype_of(shard), call.comm, call.stream));
        else
            check(shmccl_all_gather_v(shard.const_data_ptr(), whole.data_ptr(), counts.data(), nullptr,
                                      dtype_of(shard), call.comm, call.stream));
    }

    // Here and in `scatter`, only the root has `whole`.
    virtual void gather(Call &call, const at::Tensor &shard, const at::Tensor &whole, int root)
    {
        check(shmccl_gather(shard.const_data_ptr(), whole.defined() ? whole.data_ptr() : nullptr,
                            count_of(shard), dtype_of(shard), root, call.comm, call.stream));
    }

    virtual void scatter(Call &call, const at::Tensor &whole, const at::Tensor &shard, int root)
    {
        check(shmccl_scatter(whole.defined() ? whole.const_data_ptr() : nullptr, shard.data_ptr(),
                             count_of(shard), dtype_of(shard), root, call.comm, call.stream));
    }

    virtual void all_to_all(Call &call, const at::Tensor &input, const Counts &sent, const at::Tensor &output,
                            const Counts &received)
    {
        check(shmccl_all_to_all_v(input.const_data_ptr(), sent.data(), nullptr, output.data_ptr(),
                                  received.data(), nullptr, dtype_of(input), call.comm, call.stream));
    }

    virtual void barrier(Call &call)
    {
        check(shmccl_barrier(call.comm));
    }
};

} // namespace shmccl
