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

/* A position in a list of SGEs, or in one buffer of the module's. */
struct pvrdma_cursor {
	struct pvrdma_hpd *hpd;
	const struct pvrdma_work *work;	/* the work that has the SGEs; NULL for a remote key */
	const struct ib_sge *sge;
	/* The end of @bytes, as an offset from the start of @sge; it may lie beyond that SGE. */
	u32 offset;
	int access;			/* the access that the SGE's MR must allow */
	struct pvrdma_hmr *hmr;		/* the MR whose access lock the cursor holds, or NULL */
	void *bytes;			/* the next @run bytes, which are contiguous in memory */
	u32 run;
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
	struct pvrdma_hmr *hmr = pvrdma_hmr_find(at->hpd, sge->lkey);

	if (!hmr || !read_trylock(&hmr->access_lock))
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

/* Returns how many of the @count bytes of @hmr at @addr are contiguous in memory. */
static u32 pvrdma_hmr_run(const struct pvrdma_hmr *hmr, u64 addr, void *bytes, u32 count)
{
	u32 run = PAGE_SIZE - offset_in_page(addr);

	while (run < count && pvrdma_hmr_bytes_at(hmr, addr + run) == bytes + run)
		run += PAGE_SIZE;
	return min(run, count);
}

/*
 * Finds the cursor's next run of at most @count bytes, unless some of its last run is left.
 * Returns false for a bad key.
 */
static bool pvrdma_cursor_find(struct pvrdma_cursor *at, u32 count, u32 left)
{
	const struct pvrdma_work *work = at->work;
	u64 addr;

	if (at->run)
		return true;
	for (; at->offset >= at->sge->length; at->sge++) {
		at->offset -= at->sge->length;
		pvrdma_cursor_leave(at);
	}
	addr = at->sge->addr + at->offset;
	count = min(count, at->sge->length - at->offset);
	if (work && work->copy) {
		at->bytes = work->copy->data + at->offset;
	} else if (work && (work->page_refs & BIT(at->sge - work->sges))) {
		at->bytes = page_address(work->refs[at->sge - work->sges].page->page) +
			    offset_in_page(addr);
	} else if (at->hmr || pvrdma_cursor_enter(at, left)) {
		at->bytes = pvrdma_hmr_bytes_at(at->hmr, addr);
		count = pvrdma_hmr_run(at->hmr, addr, at->bytes, count);
	} else {
		return false;
	}
	at->run = count;
	at->offset += count;
	return true;
}

static void *pvrdma_cursor_take(struct pvrdma_cursor *at, u32 count)
{
	at->run -= count;
	at->bytes += count;
	return at->bytes - count;
}

static int __pvrdma_cursors_copy(struct pvrdma_cursor *to, struct pvrdma_cursor *from, u32 count,
				 u32 left)
{
	u8 tail[sizeof(u64)];
	void *source, *sink;
	u32 n, head;

	for (; count; count -= n, left -= n) {
		if (!pvrdma_cursor_find(from, count, left) || !pvrdma_cursor_find(to, count, left))
			return -EACCES;
		n = min(from->run, to->run);
		source = pvrdma_cursor_take(from, n);
		sink = pvrdma_cursor_take(to, n);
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
 * Copies @count of the request's remaining @left bytes, and releases both cursors. Two buffers of
 * one guest can overlap.
 */
static int pvrdma_cursors_copy(struct pvrdma_cursor *to, struct pvrdma_cursor *from, u32 count,
			       u32 left)
{
	int err = __pvrdma_cursors_copy(to, from, count, left);

	pvrdma_cursor_leave(to);
	pvrdma_cursor_leave(from);
	return err;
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

	if (recv) {
		there.sge = recv->sges;
	} else {
		remote = (struct ib_sge){ work->rdma.addr, work->length, work->rdma.rkey };
		there.sge = &remote;
		there.access = read ? IB_ACCESS_REMOTE_READ : IB_ACCESS_REMOTE_WRITE;
		here.access = read ? IB_ACCESS_LOCAL_WRITE : 0;
	}
	return pvrdma_cursors_copy(read ? &here : &there, read ? &there : &here, count,
				   work->length - offset);
}

/* Copies all data of @send to a buffer of the module's. Errors are as above. */
int pvrdma_direct_gather(struct pvrdma_hpd *hpd, struct pvrdma_work *send, void *to)
{
	struct pvrdma_cursor buffer = { .bytes = to, .run = send->length };
	struct pvrdma_cursor sges = { hpd, send, send->sges };
	int err;

	rcu_read_lock();
	err = pvrdma_cursors_copy(&buffer, &sges, send->length, send->length);
	rcu_read_unlock();
	return err;
}

/* Copies a buffer of the module's to @recv, which must be long enough. Errors are as above. */
int pvrdma_direct_scatter(struct pvrdma_hpd *hpd, struct pvrdma_work *recv, void *from, u32 length)
{
	struct pvrdma_cursor sges = { hpd, recv, recv->sges, 0, IB_ACCESS_LOCAL_WRITE };
	struct pvrdma_cursor buffer = { .bytes = from, .run = length };
	int err;

	rcu_read_lock();
	err = pvrdma_cursors_copy(&sges, &buffer, length, length);
	rcu_read_unlock();
	return err;
}

/* Changes a word of @host's guest, and gives its @old value. Returns -EBUSY if the CPU must not. */
static int pvrdma_word_change(struct pvrdma_host *host, atomic64_t *word,
			      const struct pvrdma_work *work, u64 *old)
{
	/* Only this read survives a memory error. */
	int err = pvrdma_mem_read(old, word, sizeof(*old));

	if (err)
		return err;
	spin_lock(&host->publish_lock);
	if (host->nr_atomic_pds)
		err = -EBUSY;
	else if (work->opcode == IB_WR_ATOMIC_FETCH_AND_ADD)
		*old = atomic64_fetch_add(work->rdma.compare_add, word);
	else
		*old = atomic64_cmpxchg(word, work->rdma.compare_add, work->rdma.swap);
	spin_unlock(&host->publish_lock);
	return err;
}

/*
 * Carries out an atomic, whose only SGE has eight bytes. Errors are as for pvrdma_direct_copy(),
 * or -EBUSY if the host device must run it. After an error the word is unchanged.
 */
int pvrdma_direct_atomic(struct pvrdma_hpd *ours, struct pvrdma_work *work,
			 struct pvrdma_hpd *theirs)
{
	struct ib_sge remote = { work->rdma.addr, sizeof(u64), work->rdma.rkey };
	struct pvrdma_cursor result = { ours, work, work->sges, 0, IB_ACCESS_LOCAL_WRITE };
	struct pvrdma_cursor word = { theirs, NULL, &remote, 0, IB_ACCESS_REMOTE_ATOMIC };
	u64 old;
	struct pvrdma_cursor buffer = { .bytes = &old, .run = sizeof(old) };
	int err = -EACCES;

	if (IS_ALIGNED(remote.addr, sizeof(old)) &&
	    pvrdma_cursor_find(&word, sizeof(old), sizeof(old)) &&
	    pvrdma_cursor_find(&result, sizeof(old), sizeof(old)))
		err = pvrdma_word_change(theirs->host, word.bytes, work, &old);
	err = err ?: __pvrdma_cursors_copy(&result, &buffer, sizeof(old), sizeof(old));
	pvrdma_cursor_leave(&result);
	pvrdma_cursor_leave(&word);
	return err;
}
