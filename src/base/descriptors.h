/*
 * Keeps new descriptors off the numbers 0 to 2. In a process that was started with stdout closed, a file that
 * took its number would receive all that the program prints.
 */
#pragma once

/*
 * Between these two calls, each closed standard descriptor is taken by one on which reads and writes fail as
 * they did before. They nest, also across threads, and leave errno alone.
 */
void descriptors_reserve_standard(void);
void descriptors_release_standard(void);
