// SPDX-License-Identifier: GPL-2.0
/*
 * The debugfs files that list a device's objects. Each has a line of column names and a line for
 * each object, and shows no host pointer and no key. A reader of the QPs, CQs or MRs holds the
 * command lock and every lane's lock for one page of output at a time.
 */
#include <linux/debugfs.h>
#include <linux/seq_file.h>

#include "control/pairing.h"

const char * const pvrdma_mode_names[PVRDMA_MODE_AUTO + 1] = {
	[PVRDMA_MODE_TRAP]	= "trap",
	[PVRDMA_MODE_KVM]	= "kvm",
	[PVRDMA_MODE_POLL]	= "poll",
	[PVRDMA_MODE_AUTO]	= "auto",
};

static const char *pvrdma_ctx_mode(struct pvrdma_dev *dev, const struct pvrdma_ctx *ctx)
{
	if (ctx->untracked)
		return pvrdma_mode_names[PVRDMA_MODE_POLL];
	return pvrdma_mode_names[dev->dp.can_track && dev->dp.mode != PVRDMA_MODE_TRAP ?
				 PVRDMA_MODE_KVM : PVRDMA_MODE_TRAP];
}

static void pvrdma_wq_show(struct seq_file *m, const struct pvrdma_wq *wq)
{
	seq_printf(m, " %u %u %u", wq->ring.size, wq->depth - wq->nr_free,
		   pvrdma_ring_wrap(&wq->ring, wq->tail - wq->ring.index));
}

static void pvrdma_qp_show(struct seq_file *m, struct pvrdma_dev *dev, void *object)
{
	static const char * const states[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };
	const struct pvrdma_qp *qp = object;
	char peer[PVRDMA_GID_STRLEN] = "-";

	if (qp->has_path)
		pvrdma_gid_format(peer, &qp->dest.dgid);
	seq_printf(m, "%u %u %u %s %s %s %u", qp->obj.handle, qp->obj.ctx->obj.handle, qp->qpn,
		   qp->type == IB_QPT_RC ? "RC" : qp->type == IB_QPT_UD ? "UD" : "GSI",
		   states[qp->state], peer, qp->attrs.dest_qpn);
	pvrdma_wq_show(m, &qp->sq);
	pvrdma_wq_show(m, qp->srq ? &qp->srq->wq : &qp->rq);
	if (qp->srq)
		seq_printf(m, " %u", qp->srq->obj.handle);
	else
		seq_puts(m, " -");
	seq_printf(m, " %u %u %s %s\n", qp->send_cq->obj.handle, qp->recv_cq->obj.handle,
		   pvrdma_ctx_mode(dev, qp->obj.ctx),
		   dev->announce ? pvrdma_qp_peril(qp) ?: "-" : "-");
}

static void pvrdma_cq_show(struct seq_file *m, struct pvrdma_dev *dev, void *object)
{
	static const char * const arms[] = { "no", "solicited", "any" };
	const struct pvrdma_cq *cq = object;
	int room = pvrdma_ring_room(&cq->ring);

	seq_printf(m, "%u %u %u %d %s %s\n", cq->obj.handle, cq->obj.ctx->obj.handle,
		   cq->ring.size, room < 0 ? -1 : (int)cq->ring.size - room, arms[cq->notify.armed],
		   str_yes_no(!list_empty(&cq->backlog)));
}

static void pvrdma_mr_show(struct seq_file *m, struct pvrdma_dev *dev, void *object)
{
	static const char * const kinds[] = { "user", "dma", "fast-reg" };
	const struct pvrdma_mr *mr = object;

	seq_printf(m, "%u %u %u %s %s 0x%llx %llu r%c%c%c%c\n", mr->obj.handle,
		   mr->obj.ctx->obj.handle, mr->pd->obj.handle, kinds[mr->kind],
		   str_yes_no(pvrdma_mr_is_valid(mr)), mr->start, mr->length,
		   mr->access & IB_ACCESS_LOCAL_WRITE ? 'w' : '-',
		   mr->access & IB_ACCESS_REMOTE_READ ? 'R' : '-',
		   mr->access & IB_ACCESS_REMOTE_WRITE ? 'W' : '-',
		   mr->access & IB_ACCESS_REMOTE_ATOMIC ? 'A' : '-');
}

static const struct pvrdma_listing {
	const char *name;
	enum pvrdma_type type;
	const char *columns;
	void (*show)(struct seq_file *m, struct pvrdma_dev *dev, void *object);
} pvrdma_listings[] = {
	{ "qps", PVRDMA_QP,
	  "handle ctx qpn type state peer peer_qpn sq_size sq_active sq_waiting rq_size rq_active rq_waiting srq send_cq recv_cq route peril\n",
	  pvrdma_qp_show },
	{ "cqs", PVRDMA_CQ, "handle ctx size unpolled armed overrun\n", pvrdma_cq_show },
	{ "mrs", PVRDMA_MR, "handle ctx pd kind valid start length access\n", pvrdma_mr_show },
};

struct pvrdma_reader {
	struct pvrdma_dev *dev;
	const struct pvrdma_listing *listing;
};

/* Finds the first object from *@pos on. Position 0 is the heading, and handle N is at N + 1. */
static void *pvrdma_listing_find(struct pvrdma_reader *reader, loff_t *pos)
{
	unsigned long handle = *pos - 1;
	void *object;

	if (!*pos)
		return SEQ_START_TOKEN;
	object = xa_find(&reader->dev->dp.tables[reader->listing->type].objects, &handle,
			 ULONG_MAX, XA_PRESENT);
	if (object)
		*pos = handle + 1;
	return object;
}

static void *pvrdma_listing_start(struct seq_file *m, loff_t *pos)
{
	struct pvrdma_reader *reader = m->private;

	mutex_lock(&reader->dev->cmd_lock);
	pvrdma_lanes_lock(&reader->dev->dp);
	return pvrdma_listing_find(reader, pos);
}

static void *pvrdma_listing_next(struct seq_file *m, void *object, loff_t *pos)
{
	++*pos;
	return pvrdma_listing_find(m->private, pos);
}

static void pvrdma_listing_stop(struct seq_file *m, void *object)
{
	struct pvrdma_reader *reader = m->private;

	pvrdma_lanes_unlock(&reader->dev->dp);
	mutex_unlock(&reader->dev->cmd_lock);
}

static int pvrdma_listing_show(struct seq_file *m, void *object)
{
	struct pvrdma_reader *reader = m->private;

	if (object == SEQ_START_TOKEN)
		seq_puts(m, reader->listing->columns);
	else
		reader->listing->show(m, reader->dev, object);
	return 0;
}

static const struct seq_operations pvrdma_listing_ops = {
	.start	= pvrdma_listing_start,
	.next	= pvrdma_listing_next,
	.stop	= pvrdma_listing_stop,
	.show	= pvrdma_listing_show,
};

static int pvrdma_listing_open(struct inode *inode, struct file *file)
{
	const struct pvrdma_listing *listing = pvrdma_listings;
	struct pvrdma_reader *reader;

	while (strcmp(listing->name, file_dentry(file)->d_name.name))
		listing++;
	reader = __seq_open_private(file, &pvrdma_listing_ops, sizeof(*reader));
	if (!reader)
		return -ENOMEM;
	reader->dev = inode->i_private;
	reader->listing = listing;
	return 0;
}

static const struct file_operations pvrdma_listing_fops = {
	.owner		= THIS_MODULE,
	.open		= pvrdma_listing_open,
	.read		= seq_read,
	.llseek		= seq_lseek,
	.release	= seq_release_private,
};

static const char *pvrdma_gid_state(struct pvrdma_dev *dev, const struct pvrdma_gid *gid)
{
	if (!pvrdma_gid_is_granted(&dev->dp, &gid->claim.gid))
		return "not-granted";
	if (!gid->claim.host)
		return "in-use";
	switch (pvrdma_source_check(dev->dp.host.port, &gid->claim.gid)) {
	case 0:
		return "usable";
	case -ENOTUNIQ:
		return "ambiguous";
	default:
		return "not-on-host";
	}
}

static int pvrdma_gids_show(struct seq_file *m, void *unused)
{
	struct pvrdma_dev *dev = m->private;
	char buf[PVRDMA_GID_STRLEN];
	int i;

	seq_puts(m, "index address state\n");
	mutex_lock(&dev->cmd_lock);
	for (i = 0; dev->running && i < PVRDMA_MAX_GIDS; i++)
		if (dev->dp.gids[i].bound)
			seq_printf(m, "%d %s %s\n", i,
				   pvrdma_gid_format(buf, &dev->dp.gids[i].claim.gid),
				   pvrdma_gid_state(dev, &dev->dp.gids[i]));
	mutex_unlock(&dev->cmd_lock);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(pvrdma_gids);

static int pvrdma_peers_show(struct seq_file *m, void *unused)
{
	static const char * const states[] = {
		"new", "native", "joined", "live", "draining", "quiet", "shelved",
	};
	char ours[PVRDMA_GID_STRLEN], theirs[PVRDMA_GID_STRLEN];
	struct pvrdma_dev *dev = m->private;
	struct pvrdma_pairing *p;

	seq_puts(m, "address peer state aliases\n");
	mutex_lock(&dev->cmd_lock);
	list_for_each_entry(p, &dev->pairings, link)
		seq_printf(m, "%s %s %s %u\n", pvrdma_gid_format(ours, &p->peer.ours),
			   pvrdma_gid_format(theirs, &p->peer.theirs), states[p->peer.state],
			   p->peer.aliases ? p->peer.aliases->count : 0);
	mutex_unlock(&dev->cmd_lock);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(pvrdma_peers);

void pvrdma_listings_create(struct pvrdma_dev *dev)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(pvrdma_listings); i++)
		debugfs_create_file(pvrdma_listings[i].name, 0400, dev->dp.obs.dir, dev,
				    &pvrdma_listing_fops);
	debugfs_create_file("gids", 0400, dev->dp.obs.dir, dev, &pvrdma_gids_fops);
	debugfs_create_file("peers", 0400, dev->dp.obs.dir, dev, &pvrdma_peers_fops);
}
