// SPDX-License-Identifier: GPL-2.0
/*
 * Each NIC's limits and habits, from its driver's source in Linux 6.12 and 7.3.
 * Where firmware sets a limit, the row has a likely value.
 */
#include <linux/sizes.h>

#include "strict.h"

#define IRDMA_HABITS	(READS_FIRST_SGE | NO_REUSE | NO_LAST_WQE | RESET_NEEDS_IDLE)

static const struct strict_profile strict_profiles[] = {
	{
		.name = "mlx5",
		.mr_entries = 65536, .page_sizes = GENMASK_ULL(63, 12),
		.sges = 30, .depth = 8192, .sq_bytes = SZ_2M,
		.habits = NO_ATOMIC_POST | NO_ATOMIC_ACCESS | RESET_DELETES_CQES,
	}, {
		.name = "bnxt_re",
		.mr_entries = 512, .page_sizes = GENMASK_ULL(30, 12),
		.sges = 6, .depth = 4351,
		.habits = NO_GRH_FLAG | NO_HEADER_TYPE | WIDENS_QP_ACCESS | RESET_DELETES_CQES |
			  RESET_NEEDS_IDLE,
	}, {
		/* The E810, which is all that Linux 6.12 drives as RoCE. */
		.name = "irdma",
		.mr_entries = 262144, .safe_mr_entries = 512, .page_sizes = SZ_4K | SZ_2M | SZ_1G,
		.sges = 13, .depth = 4063, .flush_delay_ms = 20,
		.habits = IRDMA_HABITS | NO_SRQ | NO_ATOMIC_CAP | NO_ATOMIC_POST,
	}, {
		.name = "irdma_gen3",
		.mr_entries = 262144, .safe_mr_entries = 512, .page_sizes = SZ_4K | SZ_2M | SZ_1G,
		.sges = 14, .depth = 4063, .flush_delay_ms = 20,
		.habits = IRDMA_HABITS | NO_ATOMIC_ACCESS,
	}, {
		.name = "hns",
		.mr_entries = 512, .page_sizes = GENMASK_ULL(27, 12),
		.sges = 32, .depth = 32768,
		.habits = NO_LOCAL_INV | NO_SQD | NO_HIGH_SL | NO_RESET_TO_ERR | NO_HEADER_TYPE |
			  RESET_DELETES_CQES,
	}, {
		.name = "qedr",
		.mr_entries = 16383, .safe_mr_entries = 8192, .page_sizes = GENMASK_ULL(63, 12),
		.sges = 4, .depth = 32767,
		.habits = NO_UD | NO_LAST_WQE | NO_RESET_TO_ERR | RESET_NEEDS_IDLE |
			  RESET_NEEDS_ERR,
	}, {
		.name = "ionic",
		.mr_entries = 16384, .page_sizes = SZ_4K | SZ_2M | SZ_1G,
		.sges = 8, .depth = 65535,
		.habits = NO_SRQ | SOLICITS_MESSAGES_ONLY | RESET_DELETES_CQES,
	},
};

const struct strict_profile *strict_profile_find(const char *name)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(strict_profiles); i++)
		if (!strcmp(name, strict_profiles[i].name))
			return &strict_profiles[i];
	return NULL;
}

/* Only kernel users read @attrs. Programs ask Soft-RoCE, and get its own limits. */
void strict_profile_advertise(struct ib_device_attr *attrs)
{
	attrs->max_fast_reg_page_list_len = strict_profile->mr_entries;
	attrs->page_size_cap = strict_profile->page_sizes;
	attrs->max_qp_wr = strict_profile->depth;
	attrs->max_send_sge = strict_profile->sges;
	attrs->max_recv_sge = strict_profile->sges;
	attrs->max_sge_rd = strict_profile->sges;
	attrs->max_srq_wr = strict_profile->depth;
	attrs->max_srq_sge = min_t(u32, attrs->max_srq_sge, strict_profile->sges);
	if (strict_controls.pool_size) {
		attrs->max_qp = strict_controls.pool_size;
		attrs->max_mr = strict_controls.pool_size;
	}
	if (strict_has(NO_SRQ)) {
		attrs->max_srq = 0;
		attrs->max_srq_wr = 0;
		attrs->max_srq_sge = 0;
	}
	if (strict_has(NO_ATOMIC_CAP))
		attrs->atomic_cap = IB_ATOMIC_NONE;
}
