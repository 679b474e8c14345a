set(compiled_ptx ${CMAKE_CURRENT_BINARY_DIR}/compiled.ptx)
add_custom_command(OUTPUT ${compiled_ptx}
    COMMAND ${CMAKE_CUDA_COMPILER} -arch=compute_75 -lineinfo -ptx ${CMAKE_CURRENT_SOURCE_DIR}/compiled.cu
            -o ${compiled_ptx}
    DEPENDS compiled.cu compiled.h)

add_executable(sim_ptx_tests
    compiled_test.c faults_test.c instructions_test.c litmus_test.c memory_test.c threads_test.c trips_test.c
    fixture.c ${compiled_ptx})
target_compile_definitions(sim_ptx_tests PRIVATE COMPILED_PTX="${compiled_ptx}")
target_link_libraries(sim_ptx_tests PRIVATE sim_ptx PkgConfig::CRITERION PkgConfig::GLIB Threads::Threads m)
add_test(NAME sim_ptx COMMAND sim_ptx_tests)
set_tests_properties(sim_ptx PROPERTIES LABELS sim TIMEOUT 300)
