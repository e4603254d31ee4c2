/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The functions that the files of control/ share, with callers listed before callees. Unless a
 * comment says otherwise, each function needs the command lock and takes the lane locks itself.
 */
#ifndef PVRDMA_CONTROL_PRIVATE_H
#define PVRDMA_CONTROL_PRIVATE_H

#include "control/control.h"

/* The guest keeps a QP handle in 16 bits, and allocates a table for each type. */
#define PVRDMA_MAX_QP		32768
#define PVRDMA_MAX_MR		262144
#define PVRDMA_MAX_SL		15
#define PVRDMA_24_BITS		0xffffff

/* The events that a saved state can hold for a QP. Each comes at most once between resets. */
#define PVRDMA_SAVED_EVENTS	(BIT(PVRDMA_EVENT_QP_FATAL) | BIT(PVRDMA_EVENT_COMM_EST) | \
				 BIT(PVRDMA_EVENT_QP_LAST_WQE_REACHED))

/*
 * What a saved state adds to a create command. An object is loaded by the same function that
 * creates it for the guest, and so passes the same checks. That function's @from argument points
 * to this structure during a load, and is NULL for a guest's command.
 */
struct pvrdma_origin {
	u32 handle;
	u32 number;			/* the key or QP number that the guest knows */
	const struct pvrdma_run *runs;
	u32 nr_runs;
};

static inline struct xarray *pvrdma_objects(struct pvrdma_dev *dev, enum pvrdma_type type)
{
	return &dev->dp.tables[type].objects;
}

static inline struct pvrdma_qp_cap pvrdma_qp_cap(const struct pvrdma_qp *qp)
{
	return (struct pvrdma_qp_cap){ qp->sq.ring.size, qp->rq.ring.size,
				       qp->sq.max_sge, qp->rq.max_sge };
}

typedef int pvrdma_cmd_fn(struct pvrdma_dev *dev, const struct pvrdma_request *req,
			  struct pvrdma_response *resp);

pvrdma_cmd_fn pvrdma_cmd_query_port, pvrdma_cmd_query_pkey,
	pvrdma_cmd_create_uc, pvrdma_cmd_destroy_uc, pvrdma_cmd_create_pd,
	pvrdma_cmd_create_mr, pvrdma_cmd_create_cq,
	pvrdma_cmd_create_qp, pvrdma_cmd_modify_qp, pvrdma_cmd_query_qp,
	pvrdma_cmd_create_srq, pvrdma_cmd_modify_srq, pvrdma_cmd_query_srq,
	pvrdma_cmd_bind, pvrdma_cmd_unbind;

/* listings.c; this function needs no lock */
void pvrdma_listings_create(struct pvrdma_dev *dev);

/* setup.c */
int pvrdma_slot_map(struct pvrdma_dev *dev, struct pvrdma_slot *slot, u64 iova, u32 length);
int pvrdma_event_ring_map(struct pvrdma_dev *dev, enum pvrdma_object object, u32 size, u64 pdir,
			  u32 offered, const struct pvrdma_origin *from);
int pvrdma_dev_share(struct pvrdma_dev *dev, u64 iova);
int pvrdma_dev_activate(struct pvrdma_dev *dev);

/* teardown.c */
void pvrdma_dev_trace(struct pvrdma_dev *dev, enum pvrdma_life life);
void pvrdma_dev_set_state(struct pvrdma_dev *dev, enum pvrdma_state state);
void pvrdma_dev_teardown(struct pvrdma_dev *dev);
void pvrdma_dev_fail(struct pvrdma_dev *dev);

/* rounds.c, peers.c */
void pvrdma_pairings_init(struct pvrdma_dev *dev);
void pvrdma_pairings_start(struct pvrdma_dev *dev);
ktime_t pvrdma_pairings_run(struct pvrdma_dev *dev);
void pvrdma_pairings_stop(struct pvrdma_dev *dev);
void pvrdma_pairings_clear(struct pvrdma_dev *dev);

/* command.c */
int pvrdma_command_request(struct pvrdma_dev *dev);

/* destroy.c */
int pvrdma_obj_destroy(struct pvrdma_dev *dev, enum pvrdma_type type, u32 handle);
void pvrdma_qps_fail(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx, bool mute);
void pvrdma_objs_destroy(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx);

/* One file for each type of object. */
struct pvrdma_ctx *pvrdma_ctx_create(struct pvrdma_dev *dev, u64 page);
struct pvrdma_pd *pvrdma_pd_create(struct pvrdma_dev *dev, u32 ctx_handle,
				   const struct pvrdma_origin *from);
struct pvrdma_mr *pvrdma_mr_create(struct pvrdma_dev *dev, const struct pvrdma_cmd_create_mr *cmd,
				   const struct pvrdma_origin *from);
struct pvrdma_cq *pvrdma_cq_create(struct pvrdma_dev *dev, const struct pvrdma_cmd_create_cq *cmd,
				   const struct pvrdma_origin *from);
struct pvrdma_srq *pvrdma_srq_create(struct pvrdma_dev *dev,
				     const struct pvrdma_cmd_create_srq *cmd,
				     const struct pvrdma_origin *from);
struct pvrdma_qp *pvrdma_qp_create(struct pvrdma_dev *dev, const struct pvrdma_cmd_create_qp *cmd,
				   const struct pvrdma_origin *from);
int pvrdma_srq_admit(struct pvrdma_srq *srq, enum ib_qp_type type);
void pvrdma_srq_start(struct pvrdma_srq *srq);
void pvrdma_ctx_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);
void pvrdma_pd_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);
void pvrdma_mr_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);
void pvrdma_cq_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);
void pvrdma_srq_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);
void pvrdma_qp_destroy(struct pvrdma_dev *dev, struct pvrdma_obj *obj);

/* qp_attr.c */
bool pvrdma_connection_is_valid(struct pvrdma_qp *qp, const struct pvrdma_connection *attrs);

/* number.c */
struct pvrdma_hq *pvrdma_hq_create_fresh(struct pvrdma_dev *dev, struct pvrdma_hpd *hpd,
					 const struct pvrdma_hq_init *init);
void pvrdma_placeholders_destroy(struct pvrdma_dev *dev);

/* gid.c; the last two functions also need every lane's lock */
int pvrdma_gid_bind(struct pvrdma_dev *dev, u32 index, const u8 *address);
void pvrdma_gids_clear(struct pvrdma_dev *dev);
void pvrdma_gids_follow(struct pvrdma_dev *dev);

/* object.c; the last two functions also need every lane's lock */
void *pvrdma_obj_create(struct pvrdma_dev *dev, enum pvrdma_type type, size_t size,
			struct pvrdma_ctx *ctx, u32 first, u32 end,
			const struct pvrdma_origin *from);
struct pvrdma_pins *pvrdma_obj_pin(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx, u64 pdir,
				   u32 npages, enum pvrdma_object object,
				   const struct pvrdma_origin *from);
struct pvrdma_pins *pvrdma_ring_pin(struct pvrdma_dev *dev, struct pvrdma_ctx *ctx, u64 pdir,
				    u32 offered, u64 needed, enum pvrdma_object object,
				    const struct pvrdma_origin *from);
void pvrdma_obj_publish(struct pvrdma_dev *dev, enum pvrdma_type type, struct pvrdma_obj *obj);
void pvrdma_obj_unpublish(struct pvrdma_dev *dev, enum pvrdma_type type, struct pvrdma_obj *obj);

/* caps.c, settings.c */
void pvrdma_caps_init(struct pvrdma_dev *dev);
void pvrdma_caps_widen(struct pvrdma_dev *dev);
void pvrdma_settings_init(struct pvrdma_dev *dev);
void pvrdma_limits_apply(struct pvrdma_dev *dev);

#endif /* PVRDMA_CONTROL_PRIVATE_H */
