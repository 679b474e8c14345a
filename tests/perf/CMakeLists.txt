add_library(perf_shell OBJECT ../cli/shell.c)
target_link_libraries(perf_shell PUBLIC test_support PkgConfig::JANSSON)
target_compile_definitions(perf_shell PRIVATE PROGRAM_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
                           SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
add_dependencies(perf_shell shmccl_command)
target_link_libraries(perf_tests PRIVATE perf_shell)
if(SHMCCL_HAVE_CUDA)
    target_link_libraries(perf_gpu_tests PRIVATE perf_shell)
    add_dependencies(perf_gpu_tests gpusim)
endif()

# Debian's Python is the one that sees Debian's matplotlib.
if(SHMCCL_PEERS)
    find_program(COMPARE_PYTHON python3 HINTS /usr/bin REQUIRED)
    add_test(NAME compare COMMAND ${COMPARE_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/compare_test.py)
    set_tests_properties(compare PROPERTIES LABELS slow TIMEOUT 900 ENVIRONMENT
                         "PYTHONPATH=${PROJECT_SOURCE_DIR}/perf;BUILD_DIR=${PROJECT_BINARY_DIR}")
endif()
