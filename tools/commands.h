/* The subcommands. Each is given its own name as argv[0], and returns the exit status. */
#pragma once

int run_command(int argc, char **argv);
int exec_command(int argc, char **argv);
int status_command(int argc, char **argv);
int topo_command(int argc, char **argv);
int settings_command(int argc, char **argv);
int bench_command(int argc, char **argv);
int tune_command(int argc, char **argv);
int p2p_command(int argc, char **argv);
int doctor_command(int argc, char **argv);

/* The table of settings, as --help shows it. */
void settings_print_help(void);
