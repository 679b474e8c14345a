# What pip builds: the library, its headers and the command, laid out for the Python package.
cmake_minimum_required(VERSION 3.22)
project(shmccl_python NONE)

include(CheckLanguage)
check_language(C)
find_package(PkgConfig QUIET)
if(NOT CMAKE_C_COMPILER OR NOT PKG_CONFIG_FOUND)
    message(FATAL_ERROR "shmccl needs a C compiler and pkg-config. On Debian or Ubuntu: "
                        "apt install build-essential pkg-config libhwloc-dev libjansson-dev")
endif()

add_subdirectory(.. shmccl EXCLUDE_FROM_ALL)
set_target_properties(shmccl shmccl_command PROPERTIES EXCLUDE_FROM_ALL OFF)

# A wheel holds no symbolic links, so the library is one file, under its soname.
set_property(TARGET shmccl PROPERTY VERSION)
install(TARGETS shmccl LIBRARY DESTINATION shmccl/lib NAMELINK_SKIP)
install(DIRECTORY ../include/shmccl DESTINATION shmccl/include)
install(TARGETS shmccl_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
