# What is installed, how other builds find it, and the Debian package. An installation can be moved.
include(CMakePackageConfigHelpers)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/shmccl)

# Each library is a component of its own for find_package, since each needs other packages.
function(install_library target component library_folder include_folder)
    install(TARGETS ${target} EXPORT ${component} LIBRARY DESTINATION ${library_folder}
            ARCHIVE DESTINATION ${library_folder} INCLUDES DESTINATION ${include_folder})
    install(EXPORT ${component} NAMESPACE shmccl:: FILE targets-${component}.cmake DESTINATION ${config_folder})
endfunction()

install_library(shmccl shared ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR})
install_library(shmccl_static static ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../include/shmccl TYPE INCLUDE PATTERN nccl EXCLUDE)
set(private_libraries "-lhwloc -lm -ldl -lrt -pthread")
if(SHMCCL_HAVE_CUDA)
    set(nccl_home ${CMAKE_INSTALL_LIBDIR}/shmccl/nccl)
    install_library(shmccl_nccl nccl ${nccl_home}/lib ${nccl_home}/include)
    install(FILES ../include/shmccl/nccl/nccl.h DESTINATION ${nccl_home}/include)
    set(nccl_variable "nccl_home=\${libdir}/shmccl/nccl")
    string(APPEND private_libraries " -L${CUDAToolkit_LIBRARY_DIR} -lcudart -lstdc++")
endif()

configure_file(shmccl-config.cmake.in shmccl-config.cmake @ONLY)
write_basic_package_version_file(shmccl-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/shmccl-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/shmccl-config-version.cmake DESTINATION ${config_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(shmccl.pc.in shmccl.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/shmccl.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(DIRECTORY ../docs/ TYPE DOC)
if(SHMCCL_COMMAND)
    install(TARGETS shmccl_command)
endif()
if(SHMCCL_COMMAND AND NOT CMAKE_CROSSCOMPILING)
    add_custom_command(OUTPUT shmccl.1 DEPENDS shmccl_command make-man-page VERBATIM
                       COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/make-man-page $<TARGET_FILE:shmccl_command> shmccl.1)
    add_custom_target(shmccl_man_page ALL DEPENDS shmccl.1)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/shmccl.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR DEB)
    set(CPACK_PACKAGE_CONTACT "The shmccl maintainers")
    set(CPACK_PACKAGE_DESCRIPTION "The library, its headers, and a command that starts and measures jobs.")
    set(CPACK_STRIP_FILES ON)
    set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
    set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
    set(CPACK_DEBIAN_PACKAGE_SUGGESTS libhwloc-dev) # for the static library
    include(CPack)
endif()
