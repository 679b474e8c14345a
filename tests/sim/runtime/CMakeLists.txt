# The simulated libcudart. It has the real one's soname and symbol version, lies in a folder of its own
# that only gpusim puts on the library path, and is never installed.

# Writes MACRO(name) for each name in a header of the toolkit: the first group of a pattern, which a line holds.
function(list_cuda_names header pattern macro output)
    find_file(path ${header} PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE REQUIRED)
    file(STRINGS ${path} lines REGEX "${pattern}")
    foreach(line IN LISTS lines)
        if(line MATCHES "${pattern}")
            foreach(suffix "" ${ARGN})
                list(APPEND rows "${macro}(${CMAKE_MATCH_1}${suffix})\n")
            endforeach()
        endif()
    endforeach()
    list(REMOVE_DUPLICATES rows)
    string(JOIN "" text ${rows})
    file(CONFIGURE OUTPUT ${output} CONTENT "${text}")
endfunction()

list_cuda_names(driver_types.h "^ +(cudaSuccess|cudaError[A-Za-z0-9]+) += +[0-9]" CUDA_ERROR cuda_errors.inc)
list_cuda_names(cuda_runtime_api.h "^ *extern .* cudaError_t CUDARTAPI (cuda[A-Za-z0-9_]+)" CUDA_CALL
                cuda_calls.inc _ptsz _ptds)
file(CONFIGURE OUTPUT symbols.map
     CONTENT "libcudart.so.${CUDAToolkit_VERSION_MAJOR} { global: cuda*; __cuda*; gpusim_*; local: *; };\n")

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(sim_cudart SHARED ${sources})
target_include_directories(sim_cudart PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(sim_cudart SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(sim_cudart PRIVATE sim_box sim_ptx PkgConfig::JANSSON PkgConfig::LZ4 PkgConfig::ZSTD
                      Threads::Threads)
target_link_options(sim_cudart PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/symbols.map
                    LINKER:-Bsymbolic LINKER:-z,nodelete)
set_target_properties(sim_cudart PROPERTIES OUTPUT_NAME cudart SOVERSION ${CUDAToolkit_VERSION_MAJOR}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)

# The same in the folder sim/old, without the calls that NVIDIA added between CUDA 12.0 and 12.9.
set(later_calls cudaGetDriverEntryPointByVersion cudaGetKernel cudaFuncGetName cudaFuncGetParamInfo
    cudaStreamGetDevice cudaStreamBeginCaptureToGraph cudaMemcpyBatchAsync cudaMemcpy3DBatchAsync cudaGraphAddNode
    cudaGraphNodeSetParams cudaGraphExecNodeSetParams cudaGraphConditionalHandleCreate cudaLibraryLoadData
    cudaLibraryLoadFromFile cudaKernelSetAttributeForDevice cudaDeviceRegisterAsyncNotification)
list(TRANSFORM later_calls APPEND _ptsz OUTPUT_VARIABLE per_thread)
file(CONFIGURE OUTPUT old_symbols.map CONTENT "libcudart.so.${CUDAToolkit_VERSION_MAJOR} {
    global: cuda*; __cuda*; gpusim_*; local: ${later_calls};${per_thread}; *; };\n")
add_library(sim_old_cudart SHARED $<TARGET_OBJECTS:sim_cudart>)
target_link_libraries(sim_old_cudart PRIVATE $<TARGET_PROPERTY:sim_cudart,LINK_LIBRARIES>)
target_link_options(sim_old_cudart PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/old_symbols.map
                    LINKER:-Bsymbolic LINKER:-z,nodelete)
set_target_properties(sim_old_cudart PROPERTIES OUTPUT_NAME cudart SOVERSION ${CUDAToolkit_VERSION_MAJOR}
                      LINKER_LANGUAGE C LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim/old)
