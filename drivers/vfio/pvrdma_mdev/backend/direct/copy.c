// SPDX-License-Identifier: GPL-2.0
/*
 * Copying one piece of a request on the direct path.
 *
 * Each key is looked up again for each piece, and checked as the host device would check it:
 * the MR must be in the QP's PD, match the whole key, allow the access and cover the range. The
 * copy holds the MR's access lock, so whoever closes the MR knows that no byte moves
 * afterwards.
 */
#include <linux/nospec.h>

#include "backend/direct/direct.h"

/* A position in a list of SGEs. */
struct pvrdma_cursor {
	struct pvrdma_hpd *hpd;
	const struct pvrdma_work *work;	/* the work that has the SGEs; NULL for a remote key */
	const struct ib_sge *sge;
	/* The offset from the start of @sge; may lie beyond its end. */
	u32 offset;
	int access;			/* the access that the SGE's MR must allow */
	struct pvrdma_hmr *hmr;		/* the MR whose access lock the cursor holds, or NULL */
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
 * Locks the SGE's MR, and checks the part of the SGE that the remaining @left bytes of the
 * request reach. The access lock is only tried, because the other cursor may hold an access
 * lock for which a writer is waiting.
 */
static bool pvrdma_cursor_enter(struct pvrdma_cursor *at, u32 left)
{
	const struct ib_sge *sge = at->sge;
	u32 length = min_t(u64, sge->length, (u64)at->offset + left);
	struct pvrdma_hmr *hmr = xa_load(&at->hpd->host->port->mrs, sge->lkey >> 8);

	if (!hmr || hmr->hpd != at->hpd || !read_trylock(&hmr->access_lock))
		return false;
	/* The cursor owns the access lock now, which sparse cannot follow. */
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

/*
 * Returns the address of the cursor's next bytes, or NULL for a bad key. Reduces @count to the
 * number of bytes that are contiguous in memory.
 */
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

/* Copies @count of the request's remaining @left bytes. Two buffers of one guest can overlap. */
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
 * Copies @count bytes of @work, starting at @offset. The other side is @recv, which must be
 * long enough, or the work's remote key if @recv is NULL. Returns -EACCES for a bad key, and
 * -EHWPOISON for a memory error. The caller is in an RCU read-side section.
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
