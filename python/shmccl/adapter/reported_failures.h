// The group failures that the program has already seen. Destroying a group raises only one that it has not.
#pragma once

#include "errors.h"

#include <chrono>
#include <mutex>
#include <optional>
#include <set>

namespace shmccl
{

class ReportedFailures
{
  public:
    // Returns `failure`, which may be null or of any kind.
    static std::exception_ptr record(const std::exception_ptr &failure)
    {
        if (std::optional<std::string> cause = cause_of(failure)) {
            std::lock_guard lock(mutex_);
            causes_.insert(*cause);
            last_ = std::chrono::steady_clock::now();
        }
        return failure;
    }

    // Whether the program has seen `failure`, or any other in the last ten seconds. One dead rank fails many
    // groups, and a program that is recovering from that need not get an exception for each.
    static bool covers(const std::exception_ptr &failure)
    {
        std::optional<std::string> cause = cause_of(failure);
        std::lock_guard lock(mutex_);
        bool is_recovering =
            !causes_.empty() && std::chrono::steady_clock::now() - last_ < std::chrono::seconds(10);
        return is_recovering || (cause && causes_.contains(*cause));
    }

  private:
    static std::optional<std::string> cause_of(const std::exception_ptr &failure)
    {
        try {
            if (failure)
                std::rethrow_exception(failure);
        } catch (const GroupError &error) {
            return error.cause;
        } catch (const std::exception &) {
        }
        return std::nullopt;
    }

    static inline std::mutex mutex_;
    static inline std::set<std::string> causes_;
    static inline std::chrono::steady_clock::time_point last_;
};

} // namespace shmccl
