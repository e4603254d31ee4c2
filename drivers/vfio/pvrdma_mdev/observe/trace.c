// SPDX-License-Identifier: GPL-2.0
/*
 * Creates the tracepoints. sparse cannot follow the macros that do so.
 */
#ifndef __CHECKER__
#define CREATE_TRACE_POINTS
#include <trace/events/pvrdma_mdev.h>
#endif
