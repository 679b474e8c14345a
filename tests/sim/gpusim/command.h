#pragma once

/* Runs a command to its end and returns its status as a shell would. Signals sent to this process go on to
 * the command, which is killed if this process is. They stay blocked afterwards. */
int command_run(char *const *arguments);
