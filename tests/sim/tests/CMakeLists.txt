# An ordinary CUDA program, linked with the real runtime, for gpusim to run.
add_executable(sim_sample sample.cu)
target_compile_options(sim_sample PRIVATE --default-stream=per-thread)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    target_compile_options(sim_sample PRIVATE --compress-mode=speed) # LZ4, where the other tests have zstd
endif()

# The other tests link the simulated runtime directly, and each sets up a run of its own.
add_library(sim_test_kernels OBJECT kernels.cu)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(sim_tests ${sources})
target_include_directories(sim_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(sim_tests PRIVATE sim_test_kernels sim_cudart sim_box PkgConfig::CRITERION
                      PkgConfig::JANSSON Threads::Threads)
target_compile_definitions(sim_tests PRIVATE GPUSIM="$<TARGET_FILE:gpusim>" SAMPLE="$<TARGET_FILE:sim_sample>"
                           BOXES="${CMAKE_CURRENT_SOURCE_DIR}/../boxes")
set_target_properties(sim_test_kernels sim_tests PROPERTIES CUDA_RUNTIME_LIBRARY None)
set_target_properties(sim_test_kernels sim_sample PROPERTIES CUDA_ARCHITECTURES "75;86-real")
add_dependencies(sim_tests gpusim sim_sample)

add_test(NAME sim COMMAND sim_tests)
set_tests_properties(sim PROPERTIES LABELS sim TIMEOUT 300
                     ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:sim_cudart>)
