/* SPDX-License-Identifier: GPL-2.0 */
/*
 * make bench-cpu includes this ahead of each of the module's files.
 *
 * this_cpu_add() is one instruction on x86. In User-Mode Linux it masks signals,
 * which is two system calls, and would be most of what the benchmark measures.
 */
#include <linux/percpu.h>

#undef this_cpu_add
#define this_cpu_add raw_cpu_add
