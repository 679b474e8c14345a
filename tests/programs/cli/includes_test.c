#include "support/shell.h"

#include <criterion/criterion.h>

Test(includes, the_linter_names_those_that_point_the_wrong_way, .timeout = 120)
{
    shell_expect(
        "check=$PWD/scripts/check-includes && cd $(mktemp -d) && trap 'rm -r $PWD' EXIT && "
        "mkdir -p src/bootstrap && printf '#include %s\\n' '\"base/log.h\"' '\"comm/comm.h\"' '<cuda.h>' "
        "'\"bootstrap/team.h\"' >src/bootstrap/new.c && $check src/bootstrap/new.c",
        1,
        "src/bootstrap/new.c:2: src/bootstrap must not include \"comm/comm.h\"\n"
        "src/bootstrap/new.c:3: src/bootstrap must not include <cuda.h>\n");
}
