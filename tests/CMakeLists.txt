shmccl_require_package(CRITERION criterion libcriterion-dev)

# One Criterion program, <name>_tests, from the C files of a folder. Further arguments are libraries to link.
function(shmccl_add_suite name)
    file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
    add_executable(${name}_tests ${sources})
    target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_link_libraries(${name}_tests PRIVATE PkgConfig::CRITERION ${ARGN})
    add_test(NAME ${name} COMMAND ${name}_tests)
    set_tests_properties(${name} PROPERTIES LABELS host TIMEOUT 900)
endfunction()

add_subdirectory(support)

# CI builds this against the installed library. Here it is only compiled, for the linter.
add_library(consumer OBJECT install/consumer.c)
target_link_libraries(consumer PRIVATE shmccl)

shmccl_add_suite(base shmccl_internal)
shmccl_add_suite(topo shmccl_internal)
target_compile_definitions(topo_tests PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
shmccl_add_suite(plan shmccl_internal)
shmccl_add_suite(shm test_support shmccl_internal)
shmccl_add_suite(faults test_support shmccl_internal)
add_subdirectory(faults)
add_subdirectory(fuzz)
add_executable(races races/threads.c)
target_include_directories(races PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(races PRIVATE shmccl Threads::Threads)
shmccl_add_suite(cli shmccl_cli)
if(SHMCCL_HAVE_CUDA)
    shmccl_add_suite(cli_gpu shmccl_cli)
    set_tests_properties(cli_gpu PROPERTIES LABELS gpu)
endif()
add_subdirectory(cli)
shmccl_add_suite(perf shmccl_cli)
if(SHMCCL_HAVE_CUDA)
    shmccl_add_suite(perf_gpu shmccl_cli)
    set_tests_properties(perf_gpu PROPERTIES LABELS gpu)
endif()
add_subdirectory(perf)
shmccl_add_suite(host test_support shmccl_internal)
# Its vectors are wider than the CPU has, which is slow to optimise, and would change the ABI if not inlined.
set_source_files_properties(host/reduce_wide.c PROPERTIES COMPILE_OPTIONS "-O1;-Wno-psabi")

# The suites of the public API. The cases in common/ run twice: on host buffers, and on GPU buffers.
function(shmccl_add_common_cases target)
    file(GLOB cases CONFIGURE_DEPENDS common/*.c)
    target_sources(${target} PRIVATE ${cases})
    target_link_libraries(${target} PRIVATE PkgConfig::JANSSON)
    target_compile_definitions(${target} PRIVATE PROGRAM_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
    add_dependencies(${target} shmccl_command)
endfunction()

shmccl_add_suite(comm test_support shmccl)
shmccl_add_common_cases(comm_tests)
shmccl_add_suite(slow test_support shmccl)
set_tests_properties(slow PROPERTIES LABELS slow ENVIRONMENT CRITERION_JOBS=1) # each test takes gigabytes

if(SHMCCL_HAVE_CUDA)
    add_subdirectory(sim)
    add_subdirectory(kernels)
    shmccl_add_suite(gpu test_support shmccl PkgConfig::JANSSON)
    target_link_options(gpu_tests PRIVATE LINKER:--export-dynamic-symbol=InitializeInjectionNvtx2)
    shmccl_add_common_cases(gpu_tests)
    target_sources(gpu_tests PRIVATE gpu/user_kernels.cu)
    target_compile_definitions(gpu_tests PRIVATE ON_GPU=1)
    set_tests_properties(gpu PROPERTIES LABELS gpu)
    target_compile_definitions(slow_tests PRIVATE WITH_GPU_TESTS)
    add_dependencies(gpu_tests gpusim)
    add_dependencies(slow_tests gpusim)
endif()

if(SHMCCL_HAVE_CUDA)
    add_subdirectory(nccl)
endif()

# The training API. Its cases that build a model run on GPUs too.
shmccl_add_suite(ddp test_support shmccl_internal)
if(SHMCCL_HAVE_CUDA)
    shmccl_add_suite(ddp_gpu test_support shmccl)
    target_sources(ddp_gpu_tests PRIVATE ddp/launched.c ddp/toy.c ddp/overlap_test.c ddp/step_test.c ddp/wrap_test.c)
    target_compile_definitions(ddp_gpu_tests PRIVATE ON_GPU=1)
    set_tests_properties(ddp_gpu PROPERTIES LABELS gpu)
endif()

# The examples are tested from a shell, as the command is.
if(TARGET train_mnist)
    find_package(ZLIB REQUIRED)
    add_library(trainer_support STATIC examples/support/trainer.c cli/shell.c)
    target_link_libraries(trainer_support PUBLIC test_support PkgConfig::JANSSON)
    target_compile_definitions(trainer_support PRIVATE PROGRAM_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                               SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
    add_dependencies(trainer_support hello train_mnist shmccl_command)
    shmccl_add_suite(examples trainer_support ZLIB::ZLIB)
    if(SHMCCL_HAVE_CUDA)
        shmccl_add_suite(examples_gpu trainer_support)
        set_tests_properties(examples_gpu PROPERTIES LABELS gpu)
    endif()
endif()

# The PyTorch backend is tested as it is installed: from a wheel, into an environment of its own.
add_test(NAME python COMMAND ${PROJECT_SOURCE_DIR}/scripts/test-python)
set_tests_properties(python PROPERTIES LABELS python TIMEOUT 3600 RUN_SERIAL ON
                     ENVIRONMENT BUILD_DIR=${PROJECT_BINARY_DIR})
