# The language level, warnings and sanitizers of all C code.
if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)

# Whatever a packager or an enclosing project prefers. The linker's scripts choose what is exported, which
# link-time optimisation would undo in the static library, and files reuse each other's private names.
set(CMAKE_C_VISIBILITY_PRESET default)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
set(CMAKE_UNITY_BUILD OFF)

# A fused multiply-add rounds differently, fast math drops NaNs, and host and GPU must agree to the bit.
set(c_options -fno-fast-math -ffp-contract=off -fno-lto -Wall -Wextra -Wshadow
              -Wstrict-prototypes -Wmissing-prototypes -Wvla)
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
