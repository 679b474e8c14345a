find_package(PkgConfig REQUIRED)

# Defines the target PkgConfig::<name>, or stops with the Debian package to install.
macro(shmccl_require_package name module debian_package)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET GLOBAL ${module})
    if(NOT ${name}_FOUND)
        message(FATAL_ERROR "${module} was not found. On Debian or Ubuntu: apt install ${debian_package}")
    endif()
endmacro()
