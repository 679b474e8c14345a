# The simulated GPU box: a simulated CUDA runtime, and gpusim, which runs programs against it.
add_library(sim_box STATIC common/box.c)
target_include_directories(sim_box PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

add_subdirectory(ptx)
add_subdirectory(runtime)

add_executable(gpusim gpusim/command.c gpusim/main.c gpusim/run_file.c)
target_link_libraries(gpusim PRIVATE sim_box PkgConfig::JANSSON)
# gpusim finds the runtime and the boxes in ../sim.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/boxes ${PROJECT_BINARY_DIR}/sim/boxes SYMBOLIC)

# What lets PyTorch run in the simulator. It is preloaded in place of libcuda.
add_library(torch_driver MODULE ../python/simulated/driver.c)
set_target_properties(torch_driver PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
target_link_options(torch_driver PRIVATE LINKER:-soname,libcuda.so.1)
target_link_libraries(torch_driver PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(gpusim sim_cudart torch_driver)

add_subdirectory(tests)
