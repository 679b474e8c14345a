file(STRINGS injection.c wrappers REGEX "^(WRAP|FAIL)\\(")
list(TRANSFORM wrappers REPLACE "^[A-Z]+\\(([a-z_]+),.*" "LINKER:--wrap=\\1")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS injection.c)
target_link_options(faults_tests PRIVATE ${wrappers})
