file(STRINGS injection.c wrappers REGEX "^(WRAP|FAIL)\\(")
list(TRANSFORM wrappers REPLACE "^[A-Z]+\\(([a-z_]+),.*" "LINKER:--wrap=\\1")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS injection.c)
# For a program that has injection.c among its sources.
add_library(injection INTERFACE)
target_link_options(injection INTERFACE ${wrappers})
