# The language level, warnings and sanitizers of all C code.
if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)

# A fused multiply-add rounds differently, and host and GPU must agree to the bit.
set(c_options -ffp-contract=off -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla)
# Another project that includes this one may have no build type, and still needs fast reductions.
add_compile_options($<$<CONFIG:>:-O3>)
if(SHMCCL_WERROR)
    list(APPEND c_options -Werror)
endif()
if(SHMCCL_SANITIZE)
    list(APPEND c_options -fsanitize=${SHMCCL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
    add_link_options(-fsanitize=${SHMCCL_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_options}>")
