# Checks of the PTX that the library embeds. Each also runs on flawed kernels, where it must find the flaw.
add_executable(extract_ptx extract_ptx.c ../sim/runtime/fat_binary.c)
target_include_directories(extract_ptx PRIVATE ../sim)
target_include_directories(extract_ptx SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(extract_ptx PRIVATE PkgConfig::LZ4 PkgConfig::ZSTD)

add_library(flawed_kernels SHARED flawed.cu)
set_target_properties(flawed_kernels PROPERTIES CUDA_ARCHITECTURES 75-virtual)

# The target <library>_ptx fills the folder ptx/<library> of the build.
foreach(library shmccl flawed_kernels)
    set(folder ${PROJECT_BINARY_DIR}/ptx/${library})
    add_custom_command(OUTPUT ${folder}/1.ptx DEPENDS ${library} extract_ptx
        COMMAND ${CMAKE_COMMAND} -E rm -rf ${folder}
        COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
        COMMAND ${CMAKE_OBJCOPY} -O binary --only-section=.nv_fatbin $<TARGET_FILE:${library}> ${folder}/section
        COMMAND extract_ptx ${folder}/section ${folder})
    add_custom_target(${library}_ptx ALL DEPENDS ${folder}/1.ptx)
endforeach()

function(add_ptx_test name library)
    add_test(NAME ptx_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${PROJECT_BINARY_DIR}/ptx/${library} ${ARGN})
    set_tests_properties(ptx_${name} PROPERTIES LABELS ptx TIMEOUT 600)
endfunction()

function(add_flaw_test name complaint)
    add_ptx_test(${name} flawed_kernels ${ARGN})
    set_tests_properties(ptx_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${complaint}.*check: failed")
endfunction()

set(ptxas ${CUDAToolkit_BIN_DIR}/ptxas)
set(cards sm_86 sm_89)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND cards sm_120)
endif()

add_ptx_test(sharing shmccl sharing)
add_flaw_test(finds_incoherent_loads "loads_without_coherence: a load that is not coherent" sharing)
add_flaw_test(finds_atomics "modifies_in_place: a read-modify-write" sharing)
add_flaw_test(finds_narrow_scopes "fences_for_one_device: ordering that stops short" sharing)
add_ptx_test(registers shmccl registers ${ptxas} ${cards})
add_flaw_test(finds_local_memory "Local memory used for function 'indexes_an_array'" registers ${ptxas} sm_86)
add_ptx_test(width shmccl width transfer_in_block shmccl_exchange)
add_flaw_test(finds_lone_loads "waits_for_each_load: 1 wide loads in flight" width waits_for_each_load)
