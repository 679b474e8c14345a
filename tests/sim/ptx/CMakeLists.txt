# The PTX interpreter of the simulated GPU box.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(sim_ptx STATIC ${sources})
target_include_directories(sim_ptx INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(sim_ptx PRIVATE PkgConfig::GLIB Threads::Threads m)
set_target_properties(sim_ptx PROPERTIES C_VISIBILITY_PRESET hidden)

# Every GPU test runs through these loops, so they are optimised in every kind of build. The simulator is never
# installed, so it may use the vector instructions of the machine that builds it.
target_compile_options(sim_ptx PRIVATE -O3 -fno-math-errno -fno-trapping-math)
include(CheckCSourceRuns)
check_c_source_runs([[
    int main(void) { return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                              __builtin_cpu_supports("bmi2")); }]] SIM_PTX_HAS_AVX2)
if(SIM_PTX_HAS_AVX2)
    target_compile_options(sim_ptx PRIVATE -mavx2 -mfma -mbmi -mbmi2)
endif()

add_subdirectory(tests)
