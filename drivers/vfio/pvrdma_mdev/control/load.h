/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The loaders of a saved state's records. load.c checks a record's type and length, and then
 * calls its loader under the command lock. If a loader fails, load.c tears the device down.
 */
#ifndef PVRDMA_CONTROL_LOAD_H
#define PVRDMA_CONTROL_LOAD_H

#include "control/pairing.h"

/* The record that is being loaded. */
struct pvrdma_reader {
	struct pvrdma_dev *dev;
	const void *record;
	u32 handle;
	const void *tail;		/* the runs or SGEs that follow the record's fixed part */
	/* The number of 16-byte entries in @tail. */
	u32 count;
	u8 *config;
	char detail[128];		/* a message for the log, if the errno is not enough */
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

/* load_shelf.c */
const struct pvrdma_record *pvrdma_record_next(const void *stream, u64 length,
					       const struct pvrdma_record *record);
int pvrdma_load_names(struct pvrdma_dev *dev, const void *stream, u64 length);
void pvrdma_load_number(struct pvrdma_dev *dev, u32 name, u32 number, bool has_failed);
int pvrdma_load_registration(struct pvrdma_reader *r);
int pvrdma_load_pairing(struct pvrdma_reader *r);
int pvrdma_load_connection(struct pvrdma_reader *r);
int pvrdma_load_inline(struct pvrdma_reader *r);
int pvrdma_load_finish(struct pvrdma_dev *dev);

#endif /* PVRDMA_CONTROL_LOAD_H */
