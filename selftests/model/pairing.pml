/* SPDX-License-Identifier: GPL-2.0 */
/*
 * One pairing between two guests, and one connection on which guest 0 sends to guest 1. The
 * decisions are those of control/protocol.h, and the states those of control/pairing.c.
 *
 * Each guest can stop and run again STOPS times. The network keeps the latest poll and answer of
 * each side, and the latest request and acknowledgement. It may deliver each at any later time,
 * any number of times, or never. That covers loss, duplicates and overtaking.
 *
 * Without HAZARDS, no connection may fail. With it, any wait can time out, one poll is kept for a
 * replay, and one old snapshot can be restored. Connections may then fail. In both cases each
 * request must run once, and in order.
 *
 * Each BREAK_* removes a rule, and must lead to an error. REACH makes the goal an error, to show
 * that the goal can be reached. selftests/lab/model runs them all.
 */
#ifndef STOPS
#define STOPS		2
#endif
#define REQUESTS	2

/* NATIVE differs from NEW only in letting QPs send that this model does not have. */
#define NEW		0
#define JOINED		1
#define LIVE		2
#define DRAINING	3
#define QUIET		4
#define SHELVED		5

#define RUNNING		0
#define STOPPING	1
#define STOPPED		2

/* A ticket is 8 times guest 0's generation plus guest 1's, so it needs no mirroring. */
#define TICKET(i, ours, theirs)	(i -> 8 * theirs + ours : 8 * ours + theirs)
#define THEIRS(i, ticket)	(i -> ticket / 8 : ticket % 8)
#define MAY_JOIN(s)		(s == NEW || s == SHELVED)
#define WILLING(i)		(MAY_JOIN(state[i]) && (phase[i] == RUNNING || offered[i]))
#define DUE(i, g)		(MAY_JOIN(state[i]) && ticket[i] != TICKET(i, generation[i], g))
#define CONNECTED(i)		(!lost[i] && state[i] >= JOINED && state[i] <= QUIET)

typedef message {
	byte gen, now, before, at;
	byte count;		/* in a poll, 1 more than the count of a blocked question */
	bool willing, valid;
	bool fresh;		/* its nonce is that of the poll under way */
};

byte generation[2] = 1, ticket[2] = 9, previous[2], state[2] = LIVE, phase[2], stops[2];
bool offered[2], asked[2], lost[2];
/* poll[i] is from guest i, and answer[i] is for it. */
message poll[2], answer[2], kept;

/* Guest memory: the requests that guest 0 has seen complete, and that guest 1 has seen run. */
byte done[2];
/* The host QPs: what each has counted since it was connected. */
byte counted[2];
bool outstanding, dry;
byte request_ticket, request_psn, request_index, ack_ticket, ack_psn;

bool has_snapshot, restored;
byte snapshot_guest, snapshot_ticket, snapshot_done, kept_from;

inline forget_poll(i)
{
	poll[i].fresh = false;
	answer[i].valid = false; answer[i].gen = 0; answer[i].now = 0; answer[i].before = 0;
	answer[i].at = 0; answer[i].count = 0; answer[i].willing = false;
	asked[i] = false
}

inline enter(i, next)
{
	state[i] = next;
	offered[i] = false;
	forget_poll(i)
}

inline lose(i)
{
#ifndef HAZARDS
	assert(false);
#endif
	lost[i] = true
}

inline shelve(i)
{
	if
	:: state[i] == DRAINING && i == 0 && outstanding -> lose(i)
	:: else
	fi;
	counted[i] = 0;
	if
	:: i == 0 -> outstanding = false
	:: else -> dry = false
	fi;
	enter(i, SHELVED)
}

inline restart(i)
{
	lose(i);
	ticket[i] = 0;
	previous[i] = 0;
	enter(i, NEW)
}

inline describe(i, m)
{
	m.valid = true;
	m.gen = generation[i]; m.now = ticket[i]; m.before = previous[i]; m.at = state[i];
	m.willing = WILLING(i)
}

inline follow(i, their_ticket, their_state)
{
	if
	:: their_ticket == ticket[i] && state[i] == JOINED && their_state >= JOINED -> enter(i, LIVE)
	:: else
	fi;
	if
	:: their_ticket == ticket[i] && state[i] == LIVE && their_state >= DRAINING ->
		enter(i, DRAINING)
	:: their_ticket == ticket[i] && state[i] == QUIET && their_state >= QUIET -> shelve(i)
	:: else
	fi
}

/* Guest i gets the poll m. */
inline handle_poll(i, m)
{
	if
	:: phase[i] != STOPPED -> follow(i, m.now, m.at)
	:: else
	fi;
	blocked = i == 1 && m.count == counted[1] + 1 && m.now == ticket[1] && !lost[1] &&
		  (state[1] == DRAINING || state[1] == QUIET);
#ifdef BREAK_COUNT
	blocked = i == 1 && m.count && m.now == ticket[1] && state[1] == DRAINING;
#endif
#ifndef BREAK_DRY
	dry = dry || blocked;
#endif
	offers = WILLING(i) && DUE(i, m.gen);
#ifndef BREAK_OFFER
	offered[i] = offered[i] || (offers && m.willing);
#endif
	if
	:: m.fresh ->
		describe(i, answer[1 - i]);
		answer[1 - i].willing = offers;
		answer[1 - i].count = (blocked -> m.count : 0)
	:: else
	fi;
	asked[i] = asked[i] || (offers && m.willing);
	blocked = false;
	offers = false
}

inline handle_answer(i)
{
	a_gen = answer[i].gen; a_now = answer[i].now; a_at = answer[i].at;
	same = a_now == ticket[i];
#ifdef BREAK_TICKET
	same = same || MAY_JOIN(a_at);
#endif
	if
	:: i == 0 && state[0] == DRAINING && same && answer[0].count == counted[0] + 1 ->
		enter(0, QUIET)
	:: else ->
		if
		:: DUE(i, a_gen) && (same -> answer[i].willing : a_at == JOINED &&
		   a_now == TICKET(i, generation[i], a_gen) && answer[i].before == ticket[i]) ->
			if
			:: WILLING(i) ->
				previous[i] = ticket[i];
				ticket[i] = TICKET(i, generation[i], a_gen);
				enter(i, JOINED)
			:: else
			fi
		:: else ->
			if
			:: same || state[i] == NEW || (state[i] == JOINED &&
			   a_gen == THEIRS(i, ticket[i]) && a_now == previous[i]) ->
				offered[i] = offered[i] &&
					     (!MAY_JOIN(a_at) || answer[i].willing || asked[i])
			:: else -> restart(i)
			fi
		fi
	fi;
	follow(i, a_now, a_at);
	forget_poll(i);
	a_gen = 0; a_now = 0; a_at = 0; same = false
}

inline run_again(i)
{
	generation[i]++;
	phase[i] = RUNNING;
	forget_poll(i)
}

active [2] proctype guest()
{
	byte me = _pid, a_gen, a_now, a_at;
	bool same, blocked, offers;

	do
	:: d_step { phase[me] == RUNNING && stops[me] < STOPS -> stops[me]++; phase[me] = STOPPING }
	:: d_step { phase[me] == STOPPING && state[me] == LIVE -> enter(me, DRAINING) }
	:: d_step { state[me] == DRAINING && (me == 1 || !outstanding || lost[0]) ->
		enter(me, QUIET) }
	:: d_step { phase[me] == STOPPING && MAY_JOIN(state[me]) && !offered[me] ->
		phase[me] = STOPPED; forget_poll(me) }
	:: d_step { phase[me] == STOPPED -> run_again(me) }

	:: d_step { phase[me] != STOPPED && (!MAY_JOIN(state[me]) || WILLING(me)) ->
		describe(me, poll[me]);
		poll[me].fresh = true;
		poll[me].count = (me == 0 && state[0] == DRAINING && outstanding ->
				  counted[0] + 1 : 0) }
	:: d_step { poll[1 - me].valid -> handle_poll(me, poll[1 - me]) }
	:: d_step { answer[me].valid && (!MAY_JOIN(state[me]) || WILLING(me)) -> handle_answer(me) }

	:: d_step { me == 0 && state[0] == LIVE && !lost[0] && !outstanding && done[0] < REQUESTS ->
		outstanding = true;
		request_ticket = ticket[0]; request_psn = counted[0]; request_index = done[0] }
	:: d_step { me == 1 && CONNECTED(1) && !dry && request_ticket == ticket[1] &&
		    request_psn == counted[1] ->
		assert(request_index == done[1]);
		ack_ticket = ticket[1]; ack_psn = counted[1];
		done[1]++; counted[1]++ }
	:: d_step { me == 0 && CONNECTED(0) && outstanding && ack_ticket == ticket[0] &&
		    ack_psn == counted[0] ->
		outstanding = false; done[0]++; counted[0]++ }

#ifdef HAZARDS
	:: d_step { state[me] == DRAINING || state[me] == QUIET -> shelve(me) }
	:: d_step { state[me] == JOINED || (state[me] == SHELVED && phase[me] == RUNNING) ->
		restart(me) }
	:: d_step { phase[me] == STOPPING && offered[me] -> offered[me] = false }
	:: d_step { phase[me] == STOPPED && state[me] == SHELVED && !lost[me] && !has_snapshot ->
		has_snapshot = true;
		snapshot_guest = me; snapshot_ticket = ticket[me]; snapshot_done = done[me] }
	:: d_step { has_snapshot && snapshot_guest == me && !restored ->
		restored = true;
		lost[me] = false; ticket[me] = snapshot_ticket; previous[me] = 0;
		done[me] = snapshot_done; state[me] = QUIET;
		snapshot_ticket = 0; snapshot_done = 0;
		shelve(me);
		run_again(me) }
#endif
#ifdef REPLAY
	:: d_step { poll[me].valid && !kept.valid ->
		kept_from = me; kept.valid = true; kept.gen = poll[me].gen; kept.now = poll[me].now;
		kept.at = poll[me].at; kept.count = poll[me].count; kept.willing = poll[me].willing }
	:: d_step { kept.valid && kept_from != me -> handle_poll(me, kept) }
#endif
#ifdef REACH
	:: d_step { stops[0] == STOPS && stops[1] == STOPS && phase[0] + phase[1] == RUNNING &&
		    state[me] == LIVE && done[0] == REQUESTS -> assert(false) }
#endif
	od
}
