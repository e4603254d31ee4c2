// SPDX-License-Identifier: GPL-2.0
/*
 * Connects or listens through rdma_cm, a number of times, and checks the
 * private data of every answer. A listener answers with its TAG; a client
 * prints the answer, as "accepted TAG", "rejected TAG" or another event's name.
 *
 * usage: cm_check connect|accept|reject ADDRESS PORT ROUNDS [TAG]
 */
#include <rdma/rdma_cma.h>

#include "link.h"

static const char greeting[] = "hello from cm_check";
static struct rdma_event_channel *events;

static struct rdma_cm_event *next_event(void)
{
	struct rdma_cm_event *event;

	check(!rdma_get_cm_event(events, &event));
	return event;
}

static void expect(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = next_event();

	if (event->event != type)
		errx(1, "%s (%d), not %s", rdma_event_str(event->event), event->status,
		     rdma_event_str(type));
	rdma_ack_cm_event(event);
}

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .cap = { 2, 2, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

	check(!rdma_create_qp(id, NULL, &init));
}

static void finish(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	check(!rdma_destroy_id(id));
}

static void connect_once(struct rdma_addrinfo *info)
{
	struct rdma_conn_param param = {
		.private_data = greeting, .private_data_len = sizeof(greeting), .retry_count = 7,
	};
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	bool accepted;

	check(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	check(!rdma_resolve_addr(id, NULL, info->ai_dst_addr, 10000));
	expect(RDMA_CM_EVENT_ADDR_RESOLVED);
	check(!rdma_resolve_route(id, 10000));
	expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
	add_qp(id);
	check(!rdma_connect(id, &param));

	event = next_event();
	param = event->param.conn;
	accepted = event->event == RDMA_CM_EVENT_ESTABLISHED;
	if (accepted || event->event == RDMA_CM_EVENT_REJECTED)
		printf("%s %.*s\n", accepted ? "accepted" : "rejected", param.private_data_len,
		       param.private_data ? (const char *)param.private_data : "");
	else
		puts(rdma_event_str(event->event));
	rdma_ack_cm_event(event);
	if (accepted) {
		check(!rdma_disconnect(id));
		expect(RDMA_CM_EVENT_DISCONNECTED);
	}
	finish(id);
}

/* Handles one event. Returns whether that ended a round. */
static bool serve(bool accepting, const char *tag)
{
	struct rdma_conn_param param = { .private_data = tag, .private_data_len = strlen(tag) + 1 };
	struct rdma_cm_event *event = next_event();
	enum rdma_cm_event_type type = event->event;
	struct rdma_cm_id *id = event->id;

	if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
		check(!memcmp(event->param.conn.private_data, greeting, sizeof(greeting)));
	else if (type != RDMA_CM_EVENT_ESTABLISHED && type != RDMA_CM_EVENT_DISCONNECTED)
		errx(1, "unexpected %s", rdma_event_str(type));
	rdma_ack_cm_event(event);

	if (type == RDMA_CM_EVENT_ESTABLISHED)
		return false;
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST && accepting) {
		add_qp(id);
		check(!rdma_accept(id, &param));
		return false;
	}
	if (type == RDMA_CM_EVENT_DISCONNECTED)
		rdma_disconnect(id);
	else
		check(!rdma_reject(id, tag, param.private_data_len));
	finish(id);
	return true;
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo *info, hints = { .ai_port_space = RDMA_PS_TCP };
	bool client = argc == 5 && !strcmp(argv[1], "connect");
	struct rdma_cm_id *listener;
	int rounds;

	if (!client && argc != 6)
		errx(2, "usage: cm_check connect|accept|reject ADDRESS PORT ROUNDS [TAG]");
	rounds = atoi(argv[4]);
	hints.ai_flags = RAI_NUMERICHOST | RAI_NOROUTE | (client ? 0 : RAI_PASSIVE);
	check(!rdma_getaddrinfo(argv[2], argv[3], &hints, &info));
	events = rdma_create_event_channel();
	check(events);
	if (client) {
		while (rounds--)
			connect_once(info);
		return 0;
	}

	check(!rdma_create_id(events, &listener, NULL, RDMA_PS_TCP));
	check(!rdma_bind_addr(listener, info->ai_src_addr) && !rdma_listen(listener, 8));
	while (rounds)
		rounds -= serve(!strcmp(argv[1], "accept"), argv[5]);
	return 0;
}
