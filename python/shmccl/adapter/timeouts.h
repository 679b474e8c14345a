// PyTorch's timeouts, in a range in which clocks and the library can calculate with them.
#pragma once

#include <algorithm>
#include <chrono>

namespace shmccl
{

using std::chrono::milliseconds;

// Clocks count nanoseconds in 64 bits, which last for 292 years.
inline constexpr milliseconds LONGEST_TIMEOUT = std::chrono::years(100);

// Every timeout that PyTorch gives passes through this. One that is far below zero has overflowed on its way
// from Python, as timedelta.max does.
inline milliseconds bounded(milliseconds timeout)
{
    return timeout < -LONGEST_TIMEOUT ? LONGEST_TIMEOUT : std::min(timeout, LONGEST_TIMEOUT);
}

inline std::chrono::steady_clock::time_point deadline_after(milliseconds timeout)
{
    return std::chrono::steady_clock::now() + bounded(timeout);
}

inline double to_seconds(milliseconds timeout)
{
    return std::chrono::duration<double>(bounded(timeout)).count();
}

inline milliseconds from_seconds(double seconds)
{
    return std::chrono::round<milliseconds>(
        std::chrono::duration<double>(std::clamp(seconds, 1e-3, to_seconds(LONGEST_TIMEOUT))));
}

} // namespace shmccl
