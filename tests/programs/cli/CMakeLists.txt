# The ranks that the command's tests start.
file(GLOB programs CONFIGURE_DEPENDS ranks/*.c)
foreach(source ${programs})
    cmake_path(GET source STEM program)
    add_executable(${program} ${source})
    set_target_properties(${program} PROPERTIES LINKER_LANGUAGE C)
    target_link_libraries(${program} PRIVATE shmccl_internal)
    add_dependencies(cli_tests ${program})
endforeach()

target_compile_definitions(cli_tests PRIVATE PROJECT_VERSION="${PROJECT_VERSION}")

# The same command on simulated boxes.
if(SHMCCL_HAVE_CUDA)
    add_dependencies(cli_gpu_tests gpusim sim_old_cudart nccl_client)
endif()

# calls_test.c builds a project with this build's tools, which need not be on the PATH that the tests' shell has.
set(tools "-G '${CMAKE_GENERATOR}' '-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}' '-DCMAKE_C_COMPILER=${CMAKE_C_COMPILER}'")
target_compile_definitions(cli_tests PRIVATE "CMAKE=\"'${CMAKE_COMMAND}'\"" "CMAKE_TOOLS=\"${tools}\"")
