// SPDX-License-Identifier: GPL-2.0
/*
 * Moving the bytes of one piece of a request.
 *
 * Each key is looked up again for each piece, and checked as the host device would:
 * in its QP's PD, whole, with the right and the range. Its MR's gate stays entered
 * during the copy, so whoever closes the MR knows that no byte moves afterwards.
 */
#include <linux/nospec.h>

#include "backend/direct/direct.h"

/* A position in a list of SGEs. */
struct pvrdma_cursor {
	struct pvrdma_hpd *hpd;
	const struct pvrdma_work *work;	/* whose SGEs they are; NULL for a remote key */
	const struct ib_sge *sge;
	u32 offset;			/* in @sge, or beyond it */
	int access;			/* what its MR must allow */
	struct pvrdma_hmr *hmr;		/* whose gate we are in */
};

static void pvrdma_cursor_leave(struct pvrdma_cursor *at)
{
	if (!at->hmr)
		return;
	__acquire(&at->hmr->access_lock);
	read_unlock(&at->hmr->access_lock);
	at->hmr = NULL;
}

/*
 * Checks the part of the SGE that the @left bytes of the request reach. The gate is only
 * tried: we may be in another, and a writer could be waiting for that.
 */
static bool pvrdma_cursor_enter(struct pvrdma_cursor *at, u32 left)
{
	const struct ib_sge *sge = at->sge;
	u32 length = min_t(u64, sge->length, (u64)at->offset + left);
	struct pvrdma_hmr *hmr = xa_load(&at->hpd->host->port->mrs, sge->lkey >> 8);

	if (!hmr || hmr->hpd != at->hpd || !read_trylock(&hmr->access_lock))
		return false;
	/* The cursor owns the gate now, which sparse cannot follow. */
	__release(&hmr->access_lock);
	at->hmr = hmr;
	return hmr->open && hmr->key == sge->lkey && (hmr->access & at->access) == at->access &&
	       sge->addr >= hmr->start && length <= hmr->length &&
	       sge->addr - hmr->start <= hmr->length - length;
}

/* A guest chooses @addr, which must not lead past the page list even in speculation. */
static void *pvrdma_hmr_bytes_at(const struct pvrdma_hmr *hmr, u64 addr)
{
	addr = hmr->start + array_index_nospec(addr - hmr->start, hmr->length);
	return page_address(pvrdma_hmr_page(hmr, addr)) + offset_in_page(addr);
}

/* Returns the next bytes, or NULL for a bad key. Cuts @count to how many follow in memory. */
static void *pvrdma_cursor_bytes(struct pvrdma_cursor *at, u32 *count, u32 left)
{
	const struct pvrdma_work *work = at->work;
	u64 addr;
	void *bytes;
	u32 run;

	for (; at->offset >= at->sge->length; at->sge++) {
		at->offset -= at->sge->length;
		pvrdma_cursor_leave(at);
	}
	addr = at->sge->addr + at->offset;
	*count = min(*count, at->sge->length - at->offset);
	if (work && work->copy)
		return work->copy->data + at->offset;
	if (work && (work->page_refs & BIT(at->sge - work->sges)))
		return page_address(work->refs[at->sge - work->sges].page->page) +
		       offset_in_page(addr);
	if (!at->hmr && !pvrdma_cursor_enter(at, left))
		return NULL;

	bytes = pvrdma_hmr_bytes_at(at->hmr, addr);
	run = PAGE_SIZE - offset_in_page(addr);
	while (run < *count && pvrdma_hmr_bytes_at(at->hmr, addr + run) == bytes + run)
		run += PAGE_SIZE;
	*count = min(*count, run);
	return bytes;
}

/* With @left bytes of the request to go. Two buffers of one guest can overlap. */
static int pvrdma_cursors_copy(struct pvrdma_cursor *to, struct pvrdma_cursor *from, u32 count,
			       u32 left)
{
	u8 tail[sizeof(u64)];
	void *source, *sink;
	u32 n, head;

	for (; count; count -= n, left -= n, to->offset += n, from->offset += n) {
		n = count;
		source = pvrdma_cursor_bytes(from, &n, left);
		sink = source ? pvrdma_cursor_bytes(to, &n, left) : NULL;
		if (!sink)
			return -EACCES;
		head = min_t(u32, n, left - min_t(u32, left, sizeof(tail)));
		/* The head may overwrite the source of the tail. */
		if ((head < n && pvrdma_mem_read(tail, source + head, n - head)) ||
		    pvrdma_mem_read(sink, source, head))
			return -EHWPOISON;
		if (head == n)
			continue;
		/* Programs poll a message's last bytes, so those must arrive last. */
		smp_wmb();
		memcpy(sink + head, tail, n - head);
	}
	return 0;
}

/*
 * Copies @count bytes of @work from @offset on: into @recv, which is long enough, or with
 * NULL through the remote key. Returns -EACCES at a bad key, and -EHWPOISON at a memory
 * error. The caller is in an RCU section.
 */
int pvrdma_direct_copy(struct pvrdma_hpd *ours, struct pvrdma_work *work,
		       struct pvrdma_hpd *theirs, struct pvrdma_work *recv, u32 offset, u32 count)
{
	struct pvrdma_cursor here = { ours, work, work->sges, offset };
	struct pvrdma_cursor there = { theirs, recv, NULL, offset, IB_ACCESS_LOCAL_WRITE };
	bool read = work->opcode == IB_WR_RDMA_READ;
	struct ib_sge remote;
	int err;

	if (recv) {
		there.sge = recv->sges;
	} else {
		remote = (struct ib_sge){ work->rdma.addr, work->length, work->rdma.rkey };
		there.sge = &remote;
		there.access = read ? IB_ACCESS_REMOTE_READ : IB_ACCESS_REMOTE_WRITE;
		here.access = read ? IB_ACCESS_LOCAL_WRITE : 0;
	}
	err = pvrdma_cursors_copy(read ? &here : &there, read ? &there : &here, count,
				  work->length - offset);
	pvrdma_cursor_leave(&here);
	pvrdma_cursor_leave(&there);
	return err;
}
