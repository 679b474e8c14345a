# Checks of the code that the library embeds. Each also runs on flawed kernels, where it must find the flaw.
foreach(program extract_ptx check_machine_code)
    add_executable(${program} ${program}.c ../../sim/runtime/fat_binary.c)
    target_include_directories(${program} PRIVATE ../../sim)
    target_include_directories(${program} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
    target_link_libraries(${program} PRIVATE PkgConfig::LZ4 PkgConfig::ZSTD)
endforeach()

# The oldest and the newest architecture, whose machine code comes in different versions of ELF.
set(newest 90)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    set(newest 120)
endif()
add_library(flawed_kernels SHARED flawed.cu)
set_target_properties(flawed_kernels PROPERTIES CUDA_ARCHITECTURES "75;${newest}-real")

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

add_ptx_test(sharing shmccl sharing)
add_flaw_test(finds_incoherent_loads "loads_without_coherence: a load that is not coherent" sharing)
add_flaw_test(finds_atomics "modifies_in_place: a read-modify-write" sharing)
add_flaw_test(finds_narrow_scopes "fences_for_one_device: ordering that stops short" sharing)
add_ptx_test(width shmccl width run_general shmccl_sendrecv)
add_flaw_test(finds_lone_loads "waits_for_each_load: 1 wide loads in flight" width waits_for_each_load)

function(add_machine_code_test name library)
    add_test(NAME ${name} COMMAND check_machine_code ${PROJECT_BINARY_DIR}/ptx/${library}/section ${ARGN})
    set_tests_properties(${name} PROPERTIES LABELS ptx TIMEOUT 60 SKIP_RETURN_CODE 77)
endfunction()

function(add_machine_code_flaw_test name complaint)
    add_machine_code_test(machine_code_${name} flawed_kernels ${ARGN})
    set_tests_properties(machine_code_${name} PROPERTIES
        PASS_REGULAR_EXPRESSION "sm_75${complaint}.*sm_${newest}${complaint}.*check: failed")
endfunction()

set(wanted ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER wanted INCLUDE REGEX "^[0-9]+[a-z]?(-real)?$")
add_machine_code_test(machine_code shmccl ${wanted})
add_machine_code_flaw_test(finds_spills " spills: [^\n]*a stack")
add_machine_code_flaw_test(finds_local_arrays " indexes_an_array: [^\n]*a stack")
add_machine_code_flaw_test(finds_too_many_registers " lacks_a_launch_bound: [^\n]*more than a block")
add_machine_code_test(machine_code_finds_a_missing_architecture flawed_kernels 75 86)
set_tests_properties(machine_code_finds_a_missing_architecture PROPERTIES FAIL_REGULAR_EXPRESSION "sm_75: "
                     PASS_REGULAR_EXPRESSION "sm_86: a module has no machine code.*check: failed")
