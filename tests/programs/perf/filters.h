/* Shell filters that take out of a tool's output what differs from run to run. */
#pragma once

/* Runs the command, and adds its exit status to its output. */
#define WITH_STATUS(command) "{ " command "; echo status $?; }"

/* Each figure of p2p becomes a cell of the same width. */
#define WITHOUT_FIGURES " | sed -E 's/ *[0-9]+\\.[0-9]{2} /     # /g'"

/* Of each row of bench: size, count, type, operation, root, and the two counts of wrong elements. */
#define ROWS " | awk '!/^#/ { print $1, $2, $3, $4, $5, $9, $13 }'"

/* Doctor's findings, each on one line. */
#define UNWRAPPED " | tr '\\n' '\\r' | sed -E 's/\\r {9,}/ /g; s/ +/ /g' | tr '\\r' '\\n'"
