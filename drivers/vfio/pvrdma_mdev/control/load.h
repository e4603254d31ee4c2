/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The loaders of a saved state's records. load.c calls each under the command lock, for
 * a record whose type and length it has checked. It tears the device down if one fails.
 */
#ifndef PVRDMA_CONTROL_LOAD_H
#define PVRDMA_CONTROL_LOAD_H

#include "control/private.h"

/* The record that is being loaded. */
struct pvrdma_reader {
	struct pvrdma_dev *dev;
	const void *record;
	u32 handle;
	const void *tail;		/* what follows its fixed part, in units of 16 bytes */
	u32 count;
	u8 *config;
	char detail[96];		/* for the log, if the error does not say it all */
};

static_assert(sizeof(struct pvrdma_run) == sizeof(struct pvrdma_sge), "units of a tail");

static inline bool pvrdma_index_fits(u32 index, u32 size)
{
	return index < 2ULL * size;
}

/* load_device.c */
int pvrdma_load_device(struct pvrdma_reader *r);
int pvrdma_load_gid(struct pvrdma_reader *r);

/* load_object.c */
int pvrdma_load_context(struct pvrdma_reader *r);
int pvrdma_load_pd(struct pvrdma_reader *r);
int pvrdma_load_cq(struct pvrdma_reader *r);
int pvrdma_load_srq(struct pvrdma_reader *r);
int pvrdma_load_mr(struct pvrdma_reader *r);
int pvrdma_load_qp(struct pvrdma_reader *r);
int pvrdma_load_receive(struct pvrdma_reader *r);
int pvrdma_load_completion(struct pvrdma_reader *r);

#endif /* PVRDMA_CONTROL_LOAD_H */
