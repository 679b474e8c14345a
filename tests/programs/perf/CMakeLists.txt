target_link_libraries(perf_tests PRIVATE test_shell test_support)
if(SHMCCL_HAVE_CUDA)
    target_link_libraries(perf_gpu_tests PRIVATE test_shell test_support)
    add_dependencies(perf_gpu_tests gpusim)
endif()

# Debian's Python is the one that sees Debian's matplotlib.
if(SHMCCL_PEERS)
    find_program(COMPARE_PYTHON python3 HINTS /usr/bin REQUIRED)
    add_test(NAME compare COMMAND ${COMPARE_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/compare_test.py)
    set_tests_properties(compare PROPERTIES LABELS slow TIMEOUT 900 ENVIRONMENT
                         "PYTHONPATH=${PROJECT_SOURCE_DIR}/perf;BUILD_DIR=${PROJECT_BINARY_DIR}")
endif()
