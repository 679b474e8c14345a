// Tensors as the library takes them: dense buffers of its own types.
#pragma once

#include "errors.h"

#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

namespace shmccl
{

using Tensors = std::vector<at::Tensor>;
using Lists = std::vector<Tensors>;
using Counts = std::vector<size_t>; // for the library
using Sizes = std::vector<int64_t>; // for PyTorch

inline std::optional<shmccl_dtype> find_dtype(at::ScalarType type)
{
    static constexpr std::pair<at::ScalarType, shmccl_dtype> dtypes[] = {
        {at::kFloat, SHMCCL_FLOAT32},
        {at::kBFloat16, SHMCCL_BFLOAT16},
        {at::kHalf, SHMCCL_FLOAT16},
        {at::kDouble, SHMCCL_FLOAT64},
        {at::kChar, SHMCCL_INT8},
        {at::kByte, SHMCCL_UINT8},
        {at::kShort, SHMCCL_INT16},
        {at::kInt, SHMCCL_INT32},
        {at::kUInt32, SHMCCL_UINT32},
        {at::kLong, SHMCCL_INT64},
        {at::kUInt64, SHMCCL_UINT64},
        {at::kBool, SHMCCL_BOOL},
        {at::kFloat8_e4m3fn, SHMCCL_FLOAT8_E4M3},
        {at::kFloat8_e5m2, SHMCCL_FLOAT8_E5M2}};
    for (auto [torch_type, dtype] : dtypes)
        if (torch_type == c10::toRealValueType(type))
            return dtype;
    return std::nullopt;
}

// A complex number counts as two reals, and a type that the library does not know travels as bytes.
inline shmccl_dtype dtype_of(const at::Tensor &tensor)
{
    return find_dtype(tensor.scalar_type()).value_or(SHMCCL_UINT8);
}

inline size_t count_of(const at::Tensor &tensor)
{
    return tensor.nbytes() / shmccl_dtype_size(dtype_of(tensor));
}

inline Counts counts_of(const Tensors &tensors)
{
    Counts counts;
    for (const at::Tensor &tensor : tensors)
        counts.push_back(count_of(tensor));
    return counts;
}

template <typename Item> const Item &only(const std::vector<Item> &items)
{
    TORCH_CHECK_VALUE(items.size() == 1, "shmccl takes one tensor or list a rank, but got ", items.size());
    return items[0];
}

inline void check_dense(const at::Tensor &tensor)
{
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided, "shmccl does not take sparse tensors (",
                                tensor.layout(),
                                "); call to_dense() first, or build the layer with sparse=False");
}

inline void check_alike(const at::Tensor &tensor, const at::Tensor &model)
{
    check_dense(tensor);
    TORCH_CHECK_TYPE(tensor.scalar_type() == model.scalar_type(),
                     "shmccl: one call has tensors of the types ", tensor.scalar_type(), " and ",
                     model.scalar_type());
    TORCH_CHECK_VALUE(tensor.device() == model.device(), "shmccl: one call has tensors on ", tensor.device(),
                      " and on ", model.device());
}

// `whole` must have room for exactly `shards` tensors like `shard`.
inline void check_multiple(const at::Tensor &whole, const at::Tensor &shard, int64_t shards)
{
    check_dense(shard);
    check_alike(whole, shard);
    TORCH_CHECK_VALUE(whole.numel() == shards * shard.numel(), "shmccl: a tensor of shape ", whole.sizes(),
                      " must have ", shards, " times the elements of one of shape ", shard.sizes());
}

inline void check_list(const Tensors &list, const at::Tensor &model, int ranks)
{
    TORCH_CHECK_VALUE(list.size() == size_t(ranks), "shmccl: a list has ", list.size(),
                      " tensors, but the group has ", ranks, " ranks");
    for (const at::Tensor &tensor : list)
        check_alike(tensor, model);
}

// A ReduceOp in the library's terms. PREMUL_SUM has `factor`, which was read on the host, or else
// `device_factor`, which the GPU reads when the call runs, as in NCCL.
struct Reduction {
    shmccl_op op = SHMCCL_SUM;
    std::optional<double> factor;
    at::Tensor device_factor;

    Reduction(const c10d::ReduceOp &torch_op, const Tensors &tensors)
    {
        // In the order of RedOpType.
        static constexpr shmccl_op ops[] = {SHMCCL_SUM,  SHMCCL_AVG, SHMCCL_PROD, SHMCCL_MIN, SHMCCL_MAX,
                                            SHMCCL_BAND, SHMCCL_BOR, SHMCCL_BXOR, SHMCCL_SUM};
        TORCH_CHECK_VALUE(torch_op.op_ < std::size(ops), "shmccl does not know ReduceOp ", int(torch_op.op_));
        op = ops[torch_op.op_];
        if (torch_op.op_ == c10d::ReduceOp::PREMUL_SUM) {
            auto *given = static_cast<c10d::NCCLPreMulSumSupplement *>(torch_op.supplement_.get());
            TORCH_CHECK_VALUE(given, "shmccl: PREMUL_SUM needs a factor");
            const at::Tensor &held = given->tensor_factor;
            auto is_alike = [&](const at::Tensor &tensor) {
                return tensor.device() == held.device() && tensor.scalar_type() == held.scalar_type();
            };
            // The host reads a float8 factor, since between machines the data is widened to another type.
            bool is_wide_float = held.defined() && held.is_floating_point() && held.element_size() > 1;
            if (!held.defined())
                factor = given->double_factor;
            else if (is_wide_float && held.is_cuda() && std::ranges::all_of(tensors, is_alike))
                device_factor = held;
            else
                factor = held.item<double>();
        }
        for (const at::Tensor &tensor : tensors) {
            TORCH_CHECK_TYPE(find_dtype(tensor.scalar_type()), "shmccl cannot reduce ", tensor.scalar_type());
            TORCH_CHECK_VALUE(!tensor.is_complex() || op == SHMCCL_SUM || op == SHMCCL_AVG,
                              "shmccl: complex numbers have no ", shmccl_op_name(op));
        }
    }
};

// The state of one running call. Its methods turn tensors into dense buffers: a tensor that is not
// contiguous, or is a conjugate or negative view, is staged through a copy in its logical order.
class Call
{
  public:
    shmccl_comm *const comm;
    const shmccl_stream stream;

    Call(shmccl_comm *comm, shmccl_stream stream) : comm(comm), stream(stream)
    {
    }
    Call(const Call &) = delete;

    ~Call()
    {
        if (scaled_sum_)
            shmccl_op_destroy(*scaled_sum_, comm);
    }

    at::Tensor input(const at::Tensor &tensor)
    {
        return is_usable_in_place(tensor) ? tensor : input(Tensors{tensor});
    }

    at::Tensor output(const at::Tensor &tensor)
    {
        return is_usable_in_place(tensor) ? tensor : output(Tensors{tensor});
    }

    at::Tensor in_out(const at::Tensor &tensor)
    {
        if (is_usable_in_place(tensor))
            return tensor;
        stage({tensor}, results_);
        return results_.back().copy.copy_(tensor);
    }

    // The tensors of a list are staged back to back.
    at::Tensor input(const Tensors &list)
    {
        std::vector<Staged> staged;
        inputs_.push_back(stage(list, staged));
        for (Staged &each : staged)
            each.copy.copy_(each.tensor);
        return inputs_.back();
    }

    at::Tensor output(const Tensors &list)
    {
        return stage(list, results_);
    }

    shmccl_op op(const Reduction &reduction)
    {
        if (!scaled_sum_ && (reduction.factor || reduction.device_factor.defined()))
            scaled_sum_ = create_scaled_sum(reduction);
        return scaled_sum_.value_or(reduction.op);
    }

    // Copies the staged outputs to their tensors. The library's call must have ended, or be on the stream.
    void copy_back()
    {
        for (Staged &result : results_)
            result.tensor.copy_(result.copy);
    }

  private:
    struct Staged {
        at::Tensor tensor;
        at::Tensor copy;
    };

    static bool is_usable_in_place(const at::Tensor &tensor)
    {
        return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
    }

    shmccl_op create_scaled_sum(const Reduction &reduction)
    {
        shmccl_op made;
        if (reduction.factor) {
            check(shmccl_op_create_scaled_sum(&*reduction.factor, SHMCCL_FLOAT64, comm, &made));
            return made;
        }
        const at::Tensor &factor = reduction.device_factor;
        c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
        cuda.recordDataPtrOnStream(factor.storage().data_ptr(), cuda.getStream(factor.device()));
        check(shmccl_op_create_device_scaled_sum(input(factor).const_data_ptr(), dtype_of(factor), comm,
                                                 &made));
        return made;
    }

    static at::Tensor stage(const Tensors &list, std::vector<Staged> &staged)
    {
        int64_t total = 0;
        for (const at::Tensor &tensor : list)
            total += tensor.numel();
        at::Tensor flat = at::empty({total}, list[0].options());
        int64_t start = 0;
        for (const at::Tensor &tensor : list) {
            staged.push_back({tensor, flat.narrow(0, start, tensor.numel()).view(tensor.sizes())});
            start += tensor.numel();
        }
        return flat;
    }

    Tensors inputs_;
    std::vector<Staged> results_;
    std::optional<shmccl_op> scaled_sum_;
};

// Copies inside a call are hidden from autograd, as the library's own writes are.
using NoAutograd = at::AutoDispatchBelowADInplaceOrView;

} // namespace shmccl
