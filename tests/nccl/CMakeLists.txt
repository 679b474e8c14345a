# Makes a suite that runs on our libnccl, with the nccl.h of the given folder.
function(add_nccl_suite name header_folder)
    add_executable(${name}_tests door.c ${ARGN})
    target_include_directories(${name}_tests BEFORE PRIVATE ${header_folder})
    target_link_libraries(${name}_tests PRIVATE test_support shmccl_nccl shmccl)
    add_dependencies(${name}_tests gpusim)
    add_test(NAME ${name} COMMAND ${name}_tests)
    set_tests_properties(${name} PROPERTIES LABELS gpu TIMEOUT 900)
endfunction()

file(GLOB cases CONFIGURE_DEPENDS *_test.c)
add_nccl_suite(nccl ${PROJECT_SOURCE_DIR}/include/shmccl/nccl ${cases} ../cli/shell.c)
target_link_libraries(nccl_tests PRIVATE PkgConfig::JANSSON)
target_compile_definitions(nccl_tests PRIVATE PROGRAM_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                           SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
add_executable(nccl_client programs/client.c)
target_link_libraries(nccl_client PRIVATE shmccl::nccl)
add_dependencies(nccl_tests nccl_client shmccl_command)

find_file(NVIDIA_NCCL_HEADER nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(NVIDIA_NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT NVIDIA_NCCL_HEADER OR NOT NVIDIA_NCCL_LIBRARY)
    message(STATUS "shmccl: NVIDIA's NCCL was not found, so our ABI is not tested against its header")
    return()
endif()

# A copy in a folder of its own, since the compiler looks in a system folder last, whatever the order given.
# It lies outside tests/, whose headers are linted.
set(nvidia_folder ${PROJECT_BINARY_DIR}/nvidia)
configure_file(${NVIDIA_NCCL_HEADER} ${nvidia_folder}/nccl.h COPYONLY)
add_nccl_suite(nccl_abi ${nvidia_folder} calls_test.c)
target_compile_options(nccl_abi_tests PRIVATE -Wno-strict-prototypes)
add_executable(nccl_client_nvidia programs/client.c)
target_include_directories(nccl_client_nvidia SYSTEM PRIVATE ${nvidia_folder})
target_link_libraries(nccl_client_nvidia PRIVATE ${NVIDIA_NCCL_LIBRARY} CUDA::cudart)
target_compile_definitions(nccl_tests PRIVATE HAS_NVIDIA_NCCL)
add_dependencies(nccl_tests nccl_client_nvidia)
