# One Criterion program from C files. Further arguments are libraries to link.
function(shmccl_add_program name label sources)
    add_executable(${name}_tests ${sources})
    target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_link_libraries(${name}_tests PRIVATE PkgConfig::CRITERION ${ARGN})
    add_test(NAME ${name} COMMAND ${name}_tests)
    set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 900)
endfunction()

# <name>_tests, from the folder <kind>/<name> without its files *_gpu_test.c.
function(shmccl_add_suite folder)
    cmake_path(GET folder FILENAME name)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
    list(FILTER sources EXCLUDE REGEX "_gpu_test\\.c$")
    shmccl_add_program(${name} host "${sources}" ${ARGN})
endfunction()

# <name>_gpu_tests, from those files, with the label gpu.
function(shmccl_add_gpu_suite folder)
    cmake_path(GET folder FILENAME name)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_gpu_test.c)
    shmccl_add_program(${name}_gpu gpu "${sources}" ${ARGN})
endfunction()

add_subdirectory(support)

# CI builds this against the installed library. Here it is only compiled, for the linter.
add_library(consumer OBJECT install/consumer.c)
target_link_libraries(consumer PRIVATE shmccl)

shmccl_add_suite(unit/base shmccl_internal)
shmccl_add_suite(unit/topo shmccl_internal)
target_compile_definitions(topo_tests PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
shmccl_add_suite(unit/plan shmccl_internal)
shmccl_add_suite(unit/bootstrap test_support shmccl_internal)
add_subdirectory(api/faults)
shmccl_add_suite(api/faults injection test_support shmccl_internal)
add_subdirectory(analysis/fuzz)
add_executable(races analysis/races/threads.c)
target_include_directories(races PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(races PRIVATE shmccl Threads::Threads)
shmccl_add_suite(programs/cli test_shell shmccl_cli)
if(SHMCCL_HAVE_CUDA)
    shmccl_add_gpu_suite(programs/cli test_shell shmccl_cli)
endif()
add_subdirectory(programs/cli)
shmccl_add_suite(programs/perf shmccl_cli)
if(SHMCCL_HAVE_CUDA)
    shmccl_add_gpu_suite(programs/perf shmccl_cli)
endif()
add_subdirectory(programs/perf)
shmccl_add_suite(unit/host test_support shmccl_internal)
# Its vectors are wider than the CPU has, which is slow to optimise, and would change the ABI if not inlined.
set_source_files_properties(unit/host/reduce_wide.c PROPERTIES COMPILE_OPTIONS "-O1;-Wno-psabi")

# The suites of the public API. The cases in common/ run twice: on host buffers, and on GPU buffers.
function(shmccl_add_common_cases target)
    file(GLOB cases CONFIGURE_DEPENDS api/common/*.c)
    target_sources(${target} PRIVATE ${cases})
    target_link_libraries(${target} PRIVATE test_shell)
endfunction()

shmccl_add_suite(api/comm test_support shmccl)
shmccl_add_common_cases(comm_tests)
shmccl_add_suite(api/slow test_support shmccl)
set_tests_properties(slow PROPERTIES LABELS slow ENVIRONMENT CRITERION_JOBS=1) # each test takes gigabytes

if(SHMCCL_HAVE_CUDA)
    add_subdirectory(sim)
    add_subdirectory(analysis/kernels)
    shmccl_add_suite(api/gpu test_support shmccl PkgConfig::JANSSON)
    target_link_options(gpu_tests PRIVATE LINKER:--export-dynamic-symbol=InitializeInjectionNvtx2)
    shmccl_add_common_cases(gpu_tests)
    target_sources(gpu_tests PRIVATE api/gpu/user_kernels.cu)
    target_compile_definitions(gpu_tests PRIVATE ON_GPU=1)
    target_include_directories(gpu_tests PRIVATE ${PROJECT_SOURCE_DIR})
    set_tests_properties(gpu PROPERTIES LABELS gpu)
    target_compile_definitions(slow_tests PRIVATE WITH_GPU_TESTS)
    shmccl_add_gpu_suite(api/faults injection test_support shmccl_internal)
    target_sources(faults_gpu_tests PRIVATE api/common/cases.c api/faults/injection.c api/gpu/fault_sweep.c)
    target_compile_definitions(faults_gpu_tests PRIVATE ON_GPU=1)
    add_dependencies(faults_gpu_tests gpusim)
    add_dependencies(gpu_tests gpusim)
    add_dependencies(slow_tests gpusim)
endif()

# A recipe that only the tests have.
shmccl_add_suite(unit/recipe test_support shmccl_internal)
target_sources(recipe_tests PRIVATE api/common/cases.c unit/plan/checker.c unit/plan/symbols.c)
target_link_options(recipe_tests PRIVATE LINKER:--wrap=recipe_find)
if(SHMCCL_HAVE_CUDA)
    shmccl_add_program(recipe_gpu gpu "unit/recipe/executors_test.c;unit/recipe/tree.c;api/common/cases.c"
                       test_support shmccl_internal)
    target_compile_definitions(recipe_gpu_tests PRIVATE ON_GPU=1)
    target_link_options(recipe_gpu_tests PRIVATE LINKER:--wrap=recipe_find)
    add_dependencies(recipe_gpu_tests gpusim)
endif()

if(SHMCCL_HAVE_CUDA)
    add_subdirectory(api/nccl)
endif()

# The training API. Its cases that build a model run on GPUs too.
shmccl_add_suite(api/ddp test_support shmccl_internal)
if(SHMCCL_HAVE_CUDA)
    shmccl_add_gpu_suite(api/ddp test_support shmccl)
    target_sources(ddp_gpu_tests PRIVATE api/ddp/launched.c api/ddp/toy.c
                   api/ddp/overlap_test.c api/ddp/step_test.c api/ddp/wrap_test.c)
    target_compile_definitions(ddp_gpu_tests PRIVATE ON_GPU=1)
endif()

# The examples are tested from a shell, as the command is.
if(TARGET train_mnist)
    find_package(ZLIB REQUIRED)
    add_library(trainer_support STATIC programs/examples/support/trainer.c)
    target_link_libraries(trainer_support PUBLIC test_shell test_support)
    add_dependencies(trainer_support hello train_mnist)
    shmccl_add_suite(programs/examples trainer_support ZLIB::ZLIB)
    if(SHMCCL_HAVE_CUDA)
        shmccl_add_gpu_suite(programs/examples trainer_support)
    endif()
endif()

if(SHMCCL_HAVE_CUDA AND TARGET train_mnist)
    add_subdirectory(gpu_check)
endif()

# This reads the object files, so it runs with the tests, after the build, and not with the linters.
if(CMAKE_EXPORT_COMPILE_COMMANDS)
    add_test(NAME call_circles COMMAND ${PROJECT_SOURCE_DIR}/scripts/check-calls ${CMAKE_BINARY_DIR})
    set_tests_properties(call_circles PROPERTIES LABELS host TIMEOUT 300)
endif()

# The PyTorch backend is tested as it is installed: from a wheel, into an environment of its own.
add_test(NAME python COMMAND ${PROJECT_SOURCE_DIR}/scripts/test-python)
set_tests_properties(python PROPERTIES LABELS python TIMEOUT 3600 RUN_SERIAL ON
                     ENVIRONMENT BUILD_DIR=${PROJECT_BINARY_DIR})
