// SPDX-License-Identifier: GPL-2.0
/*
 * Preloaded into a program, this holds rdma_getaddrinfo() until the file $HOLD_UNTIL exists.
 * A test can thus keep a client from connecting before its server listens.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <rdma/rdma_cma.h>

int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
		     struct rdma_addrinfo **result)
{
	typeof(rdma_getaddrinfo) *real = dlsym(RTLD_NEXT, __func__);

	/* rdma_resolve_route() also calls this function, with no service. */
	if (service) {
		fputs("held before the lookup\n", stderr);
		while (access(getenv("HOLD_UNTIL"), F_OK))
			usleep(20000);
	}
	return real(node, service, hints, result);
}
