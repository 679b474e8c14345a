// The library's failures as exceptions.
#pragma once

#include <shmccl/shmccl.h>

#include <c10/util/Exception.h>

namespace shmccl
{

// A failure of the communicator itself. Python sees a DistBackendError.
struct GroupError : c10::DistBackendError {
    std::string cause = shmccl_last_error();
    using c10::DistBackendError::DistBackendError;
};

inline void check(shmccl_status status, const char *advice = "")
{
    if (status == SHMCCL_OK)
        return;
    std::string message = c10::str("shmccl: ", shmccl_last_error(), advice);
    if (status == SHMCCL_ERR_ARGUMENT || status == SHMCCL_ERR_UNSUPPORTED)
        C10_THROW_ERROR(DistBackendError, message);
    throw GroupError({__func__, __FILE__, __LINE__}, message);
}

// Fails the group on all ranks, for a cause that the library cannot see itself.
[[noreturn]] inline void fail_group(shmccl_comm *comm, const std::string &message)
{
    shmccl_comm_abort(comm);
    shmccl_comm_status(comm); // so that the error's `cause` is the one that later calls report
    throw GroupError({__func__, __FILE__, __LINE__}, message);
}

// Returns what `function` throws, or null.
template <typename Function> std::exception_ptr attempt(Function &&function)
{
    try {
        function();
        return nullptr;
    } catch (const std::exception &) {
        return std::current_exception();
    }
}

inline std::exception_ptr failure_of(shmccl_status status)
{
    return attempt([&] { check(status); });
}

} // namespace shmccl
