// The collectives of a group that spans machines.
//
// Reductions, broadcast and barrier use the library within each machine, and Gloo between the leaders. The
// other calls go through Gloo alone, as bytes, since it lacks some types.
#pragma once

#include "../collectives.h"
#include "call_check.h"

#include <cfenv>

namespace shmccl
{

// Rounds to nearest and keeps denormals, as the library does, whatever mode the calling thread has.
class DefaultFloatMode
{
  public:
    DefaultFloatMode()
    {
        std::fegetenv(&callers_);
        std::fesetenv(FE_DFL_ENV);
    }

    ~DefaultFloatMode()
    {
        std::fesetenv(&callers_);
    }

  private:
    std::fenv_t callers_;
};

class MultiNodeCollectives : public Collectives
{
  public:
    MultiNodeCollectives(Network &network, Placement placement)
        : network_(network), placement_(std::move(placement))
    {
    }

    void all_reduce(Call &call, const at::Tensor &tensor, const Reduction &reduction) override
    {
        DefaultFloatMode mode;
        shmccl_dtype dtype = dtype_of(tensor);
        TORCH_CHECK_TYPE(dtype != SHMCCL_INT16 && dtype != SHMCCL_UINT32 && dtype != SHMCCL_UINT64,
                         "shmccl: this group spans machines, where Gloo cannot reduce ",
                         shmccl_dtype_name(dtype));
        at::Tensor reals = flat(tensor, c10::toRealValueType(tensor.scalar_type()));
        // These go as float32: Gloo has no float8, and a float16 sum may overflow where the average does not.
        // A bitwise operation on float8 is left for the library to refuse, under the type's own name.
        std::optional<float> limit = saturation_limit(dtype);
        bool is_float8_arithmetic = limit && reduction.op <= SHMCCL_AVG;
        if (is_float8_arithmetic || (dtype == SHMCCL_FLOAT16 && reduction.op == SHMCCL_AVG)) {
            at::Tensor wide = reals.to(at::kFloat);
            all_reduce(call, wide, reduction);
            reals.copy_(limit ? wide.clamp_(-*limit, *limit) : wide);
            return;
        }
        shmccl_op op = reduction.op == SHMCCL_AVG && dtype != SHMCCL_BOOL ? SHMCCL_SUM : call.op(reduction);
        check(shmccl_reduce(reals.data_ptr(), reals.data_ptr(), reals.numel(), dtype, op, 0, call.comm,
                            call.stream));
        call_check_.among_leaders(
            call, c10::str("a reduction (", describe(reals), ", ", shmccl_op_name(reduction.op), ")"));
        if (network_.leaders)
            all_reduce_among_leaders(call, reals, reduction.op);
        Collectives::broadcast(call, reals, 0);
    }

    // reduce and reduce_scatter are all-reduces, since Gloo's own forms lack operations, or ignore them.
    void reduce(Call &call, const at::Tensor &tensor, const Reduction &reduction, int root) override
    {
        all_reduce(call, rank_ == root ? tensor : tensor.clone(), reduction);
    }

    void reduce_scatter(Call &call, const at::Tensor &whole, const at::Tensor &shard, const Counts &counts,
                        const Reduction &reduction) override
    {
        at::Tensor all = whole.clone();
        all_reduce(call, all, reduction);
        flat(shard).copy_(shards_of(all, counts)[rank_]);
    }

    void broadcast(Call &call, const at::Tensor &tensor, int root) override
    {
        call_check_.among_leaders(call, c10::str("broadcast (", describe(tensor), ", root ", root, ")"));
        bool is_root_local = placement_.nodes[rank_] == placement_.nodes[root];
        if (is_root_local)
            Collectives::broadcast(call, tensor, placement_.local_rank_of(root));
        broadcast_among(network_.leaders, call, tensor, placement_.nodes[root]);
        if (!is_root_local)
            Collectives::broadcast(call, tensor, 0);
    }

    void all_gather(Call &call, const at::Tensor &shard, const at::Tensor &whole,
                    const Counts &counts) override
    {
        Sizes sizes = bytes_of_shards(whole, counts);
        bool is_even = std::ranges::adjacent_find(sizes, std::not_equal_to()) == sizes.end();
        call_check_.among_all(
            call, c10::str(is_even ? "" : "uneven ", "all_gather (", shmccl_dtype_name(dtype_of(shard)), ")"),
            Sizes(size_, shard.nbytes()), sizes);
        Tensors inputs{flat(shard)};
        Lists outputs{shards_of(whole, counts)};
        if (is_even)
            return network_.run(network_.all_ranks, call,
                                [&](auto &gloo) { return gloo.allgather(outputs, inputs); });
        // Gloo gathers equal shards only.
        outputs[0][rank_].copy_(inputs[0]);
        for (int rank : c10::irange(size_))
            broadcast_among(network_.all_ranks, call, outputs[0][rank], rank);
    }

    void gather(Call &call, const at::Tensor &shard, const at::Tensor &whole, int root) override
    {
        call_check_.among_all(call, c10::str("gather (", describe(shard), ", root ", root, ")"));
        Tensors inputs{flat(shard)};
        Lists outputs = rank_ == root ? Lists{shards_of(whole)} : Lists{};
        c10d::GatherOptions options;
        options.rootRank = root;
        network_.run(network_.all_ranks, call,
                     [&](auto &gloo) { return gloo.gather(outputs, inputs, options); });
    }

    void scatter(Call &call, const at::Tensor &whole, const at::Tensor &shard, int root) override
    {
        call_check_.among_all(call, c10::str("scatter (", describe(shard), ", root ", root, ")"));
        Lists inputs = rank_ == root ? Lists{shards_of(whole)} : Lists{};
        Tensors outputs{flat(shard)};
        c10d::ScatterOptions options;
        options.rootRank = root;
        network_.run(network_.all_ranks, call,
                     [&](auto &gloo) { return gloo.scatter(outputs, inputs, options); });
    }

    void all_to_all(Call &call, const at::Tensor &input, const Counts &sent, const at::Tensor &output,
                    const Counts &received) override
    {
        at::Tensor from = flat(input.is_alias_of(output) ? input.clone() : input), to = flat(output);
        Sizes from_sizes = bytes_of_shards(input, sent), to_sizes = bytes_of_shards(output, received);
        call_check_.among_all(call, c10::str("all_to_all (", shmccl_dtype_name(dtype_of(input)), ")"),
                              from_sizes, to_sizes);
        network_.run(network_.all_ranks, call,
                     [&](auto &gloo) { return gloo.alltoall_base(to, from, to_sizes, from_sizes); });
    }

    void barrier(Call &call) override
    {
        Collectives::barrier(call);
        call_check_.among_leaders(call, "barrier"); // which waits for all of them
        Collectives::barrier(call);
    }

  private:
    // The library's float8 results saturate, while PyTorch's conversions may overflow to NaN or infinity.
    static std::optional<float> saturation_limit(shmccl_dtype dtype)
    {
        if (dtype == SHMCCL_FLOAT8_E4M3)
            return float(std::numeric_limits<c10::Float8_e4m3fn>::max());
        if (dtype == SHMCCL_FLOAT8_E5M2)
            return float(std::numeric_limits<c10::Float8_e5m2>::max());
        return std::nullopt;
    }

    static std::string describe(const at::Tensor &tensor)
    {
        return c10::str(count_of(tensor), " x ", shmccl_dtype_name(dtype_of(tensor)));
    }

    // Empty `counts` mean equal shards.
    Sizes bytes_of_shards(const at::Tensor &whole, const Counts &counts) const
    {
        Sizes sizes(size_, whole.nbytes() / size_);
        for (size_t rank : c10::irange(counts.size()))
            sizes[rank] = counts[rank] * shmccl_dtype_size(dtype_of(whole));
        return sizes;
    }

    Tensors shards_of(const at::Tensor &whole, const Counts &counts = {}) const
    {
        return flat(whole).split_with_sizes(bytes_of_shards(whole, counts));
    }

    void broadcast_among(const Gloo &group, Call &call, const at::Tensor &tensor, int root)
    {
        Tensors bytes{flat(tensor)};
        c10d::BroadcastOptions options;
        options.rootRank = root;
        network_.run(group, call, [&](auto &gloo) { return gloo.broadcast(bytes, options); });
    }

    void all_reduce_among_leaders(Call &call, const at::Tensor &reals, shmccl_op op)
    {
        using Op = c10d::ReduceOp;
        // In the order of shmccl_op.
        static constexpr Op::RedOpType ops[] = {Op::SUM, Op::PRODUCT, Op::MIN, Op::MAX,
                                                Op::SUM, Op::BAND,    Op::BOR, Op::BXOR};
        bool is_bool = reals.scalar_type() == at::kBool;
        c10d::AllreduceOptions options;
        options.reduceOp = is_bool && op == SHMCCL_SUM ? Op::MAX : ops[op];
        // Gloo's minimum and maximum may lose a NaN.
        at::Tensor is_nan;
        if (reals.is_floating_point() && (op == SHMCCL_MIN || op == SHMCCL_MAX)) {
            is_nan = reals.isnan();
            all_reduce_among_leaders(call, is_nan, SHMCCL_MAX);
        }
        Tensors tensors{flat(reals, is_bool ? at::kByte : reals.scalar_type())};
        network_.run(network_.leaders, call, [&](auto &gloo) { return gloo.allreduce(tensors, options); });
        if (is_nan.defined())
            reals.masked_fill_(is_nan, NAN);
        else if (op == SHMCCL_AVG && reals.is_floating_point())
            reals.div_(size_);
        else if (op == SHMCCL_AVG)
            reals.div_(size_, "trunc");
    }

    Network &network_;
    const Placement placement_;
    const int rank_ = placement_.rank;
    const int size_ = placement_.size();
    const CallCheck call_check_{network_, placement_};
};

} // namespace shmccl
