// SPDX-License-Identifier: GPL-2.0
/*
 * The opcodes that a guest may post, and what each means to the host.
 */
#include <linux/nospec.h>

#include "datapath/private.h"

/* A guest's library passes opcodes on as libibverbs numbers them. */
#define PVRDMA_WR_USER_SEND_WITH_INV	9

#define WRITES		PVRDMA_OPCODE_WRITES
#define NO_DATA		PVRDMA_OPCODE_NO_DATA
#define MESSAGE		PVRDMA_OPCODE_MESSAGE
#define ATOMIC		PVRDMA_OPCODE_ATOMIC
#define RC		BIT(4)
#define UD		BIT(5)
#define GSI		BIT(6)
#define KERNEL		BIT(7)	/* for the guest's kernel only; the library's numbers differ */

#define OPCODE(name, host, completion, flags) \
	[PVRDMA_WR_##name] = { PVRDMA_WR_##name, IB_WR_##host, PVRDMA_WC_##completion, flags }

static const struct pvrdma_opcode pvrdma_opcodes[] = {
	OPCODE(RDMA_WRITE, RDMA_WRITE, RDMA_WRITE, RC),
	OPCODE(RDMA_WRITE_WITH_IMM, RDMA_WRITE_WITH_IMM, RDMA_WRITE, RC | MESSAGE),
	OPCODE(SEND, SEND, SEND, RC | UD | GSI | MESSAGE),
	OPCODE(SEND_WITH_IMM, SEND_WITH_IMM, SEND, RC | UD | MESSAGE),
	OPCODE(RDMA_READ, RDMA_READ, RDMA_READ, RC | WRITES),
	OPCODE(ATOMIC_CMP_AND_SWP, ATOMIC_CMP_AND_SWP, COMP_SWAP, RC | WRITES | ATOMIC),
	OPCODE(ATOMIC_FETCH_AND_ADD, ATOMIC_FETCH_AND_ADD, FETCH_ADD, RC | WRITES | ATOMIC),
	OPCODE(SEND_WITH_INV, SEND_WITH_INV, SEND, RC | KERNEL | MESSAGE),
	OPCODE(LOCAL_INV, LOCAL_INV, LOCAL_INV, RC | KERNEL | NO_DATA),
	OPCODE(FAST_REG_MR, REG_MR, FAST_REG_MR, RC | KERNEL | NO_DATA),
};

/* Looks up a guest's opcode. Returns NULL if @qp may not post that opcode. */
const struct pvrdma_opcode *pvrdma_opcode_find(const struct pvrdma_qp *qp, u32 opcode)
{
	bool kernel = pvrdma_ctx_is_kernel(qp->obj.ctx);
	const struct pvrdma_opcode *op;

	/* The library drops the key of a send with invalidate, which leaves a plain send. */
	if (opcode == PVRDMA_WR_USER_SEND_WITH_INV && qp->type == IB_QPT_RC && !kernel)
		opcode = PVRDMA_WR_SEND;
	if (opcode >= ARRAY_SIZE(pvrdma_opcodes))
		return NULL;
	op = &pvrdma_opcodes[array_index_nospec(opcode, ARRAY_SIZE(pvrdma_opcodes))];
	if (!(op->flags & (qp->type == IB_QPT_RC ? RC : qp->type == IB_QPT_UD ? UD : GSI)))
		return NULL;
	return (op->flags & KERNEL) && !kernel ? NULL : op;
}

/* Whether the inline flag is set and has a meaning. */
bool pvrdma_send_is_inline(const struct pvrdma_qp *qp, const struct pvrdma_sq_wqe_hdr *wqe)
{
	const struct pvrdma_opcode *op;

	if (!(wqe->send_flags & PVRDMA_SEND_INLINE))
		return false;
	op = pvrdma_opcode_find(qp, wqe->opcode);
	return op && !(op->flags & (WRITES | NO_DATA));
}
