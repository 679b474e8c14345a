# The harness of the suites. It has its own copy of the recipes and otherwise calls only the public API, so a
# suite links it before the library of its choice.
add_library(test_support STATIC algorithms.c ${PROJECT_SOURCE_DIR}/src/plan/recipes.c
            box.c buffer.c call.c check.c injected_fault.c ranks.c reference.c sandbox.c test_message.c trial.c
            wire_reference.c)
target_include_directories(test_support PUBLIC .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC PkgConfig::CRITERION Threads::Threads m ${CMAKE_DL_LIBS})
if(SHMCCL_HAVE_CUDA)
    target_sources(test_support PRIVATE device_cuda.c)
    target_link_libraries(test_support PUBLIC CUDA::cudart)
else()
    target_sources(test_support PRIVATE device_absent.c)
endif()

# For the suites that run commands.
add_library(test_shell STATIC shell.c)
target_include_directories(test_shell PUBLIC .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_shell PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_shell PUBLIC PkgConfig::CRITERION PkgConfig::JANSSON)
add_dependencies(test_shell shmccl_command)
