#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""pvrdmactl stat, latency and errors, as an administrator runs them."""

import json
import re
import time
from errno import EFAULT, EPROTONOSUPPORT

from driver import abi
from driver.abi import Op, Status
from driver.fixtures import (BAD_KEY_EVENT, OURS, THEIRS, bystander,
                             new_device, user_pd)
from driver.objects import Cq, Link, Mr
from harness import RESULTS, ktap
from harness.host import host, need_lab
from harness.ktap import Skip, case, equal, raises, wait_for
from harness.tool import ctl, one_line
from harness.trace import TRACING


def no_instance_is_left():
    equal(list(TRACING.glob("instances/pvrdmactl*")), [])


@case
def totals_in_each_format():
    other = bystander()
    other.link.check()
    with new_device() as device:
        time.sleep(0.1)
        expected = {one.mdev.uuid: one.mdev.stats() for one in (other, device)}
        equal(json.loads(ctl("stat --json")), expected)
        heading, *rows = map(str.split, ctl(f"stat --all {THEIRS}")
                             .splitlines())
        equal(heading, ["counter", other.mdev.uuid])
        equal({name: int(value) for name, value in rows},
              expected[other.mdev.uuid] | {"copied_%": 100})
        equal([line.split() for line in ctl(f"stat {THEIRS}").splitlines()],
              [heading, *(row for row in rows if row[1] != "0")])
        equal(ctl("stat").splitlines()[1].split(),
              ["-", other.mdev.uuid[:8], "2", "1", "4.1k", "0", "100", "-"])

        text = ctl("stat --prometheus")
        label = f'{{uuid="{other.mdev.uuid}"}}'
        assert f"\npvrdma_mdev_tx_total{label} 1\n" in text, text
        assert f"\npvrdma_mdev_qp_used{label} 2\n" in text, text
        assert f'_not_copied_total{label[:-1]},reason="key"}} 0\n' in text


@case
def metrics_have_units_and_meanings():
    other = bystander()
    other.link.check()
    stats, text = other.mdev.stats(), ctl(f"stat --prometheus {THEIRS}")
    values = dict(re.findall(r"^pvrdma_mdev_(\w+)\S* (\d+)$", text, re.M))
    for name, value in dict(tx_bytes_total=stats["tx_len"],
                            rx_bufs_bytes_total=stats["rx_bufs_len"],
                            pinned_bytes=stats["pinned_pages"] * 4096).items():
        equal(int(values[name]), value or None, name)
    equal(values["cached_bytes"], "0")
    assert "# HELP pvrdma_mdev_cmd_err_total Commands that failed." in text


@case
def promtool_accepts_the_metrics():
    bystander()
    if not host().succeeds("command -v promtool"):
        raise Skip("needs promtool")
    equal(ctl("stat --prometheus >/tmp/metrics && test -s /tmp/metrics && "
              "promtool check metrics </tmp/metrics; s=$?; rm /tmp/metrics; "
              "exit $s"), "")


@case
def rates():
    other = bystander()
    with host().start(f"exec pvrdmactl stat -i 1 --json {THEIRS}") as job:
        job.expect("\n")
        for _ in range(50):
            other.link.check()
        time.sleep(2.5)
        job.stop("INT")
    equal(job.status, 0)
    samples = [json.loads(line)[other.mdev.uuid]
               for line in job.output.splitlines()]
    assert 30 < sum(sample["tx"] for sample in samples) <= 50, samples
    equal({sample["qp_used"] for sample in samples}, {2})
    table = ctl(f"stat -i 0.1 -c 2 {THEIRS}")
    equal((table.count("qp_used "), table.count("tx/s")), (2, 0))


def histograms(device, action, options=""):
    with host().start(f"exec pvrdmactl latency -d 100 {options} "
                      f"{device.mdev.uuid}") as job:
        job.expect("tracing for")
        action()
        job.stop("INT")
    equal(job.status, 0)
    no_instance_is_left()
    return job.output.partition("\n")[2]


@case
def latency_finds_the_slow_stage():
    def traffic():
        for _ in range(10):
            link.a.cq.bell(abi.BELL_ARM)
            link.write()
            link.a.cq.take()
            link.b.receive(link.sink.sge())
            time.sleep(0.2)
            link.a.post(Op.SEND, link.source.sge())
            link.a.cq.take()
            bystander().link.check()

    bystander()
    with new_device() as device:
        link = Link(user_pd(device))
        result = json.loads(histograms(device, traffic, "--json"))
    equal(result["lost_events"], 0)
    found = {(entry["opcode"], entry["stage"]): entry
             for entry in result["histograms"]}
    stages = ("doorbell to post", "post to completion", "completion to CQE")
    equal(set(found), {(opcode, stage) for stage in stages for opcode in
                       ("RDMA_WRITE", "SEND", "RECV")} |
          {("RDMA_WRITE", "completion to interrupt")})
    for key, entry in found.items():
        equal((entry["count"], sum(entry["below_us"].values())), (10, 10))
        assert entry["p50_us"] <= entry["p99_us"]
        equal(entry["p50_us"] >= 200000, key == ("RECV", stages[1]), key)


@case
def latency_reports_lost_events():
    other = bystander()
    text = histograms(other, lambda: [other.link.check() for _ in range(100)],
                      "--buffer-kb 4")
    assert re.search(r"lost \d+ events", text), text
    assert re.search(r"SEND( \(direct\))?, post to completion: \d+ requests, "
                     r"p50 \d+ us, p99 \d+ us\n +< +\d+ us +\d+ #", text), text


def impatient_link(pd):
    link = Link(pd)
    link.a.reset()
    link.a.connect(link.b, rnr_retry=0)
    return link


@case
def errors_are_explained():
    def said(subject, words):
        job.expect(words)
        line, = (line for line in job.output.splitlines() if words in line)
        assert f" {device.mdev.uuid}{subject}: " in line, line

    with host().start("exec pvrdmactl errors") as job:
        job.expect("following")
        with new_device() as device:
            pd = user_pd(device)
            link = impatient_link(pd)
            link.a.post(Op.SEND, link.source.sge())
            said(f" QP {link.a.handle} peer {OURS}", "SEND failed with "
                 "RNR_RETRY_EXC_ERR: the peer ran out of receive buffers")
            link = Link(pd)
            link.b.receive()
            link.write(rkey=link.sink.key ^ 1)
            said(f" QP {link.a.handle} peer {OURS}", "refused the remote key")
            said(f" QP {link.b.handle} peer {OURS}",
                 f"with {BAD_KEY_EVENT.name}")
            link = Link(pd)
            link.a.post(Op.SEND, (0, 8, 1))
            said(f" QP {link.a.handle} peer {OURS}", "the local key is wrong")
            link.b.receive(num_sge=9)
            said(f" QP {link.b.handle} peer {OURS}", "too many SGEs")
            link = Link(pd, cq=Cq(device, pd.ctx, 1))
            link.write()
            link.write()
            said("", f"CQ {link.a.cq.handle} is full at 1 entries")
            with raises(EFAULT):
                Mr(pd, pdir=0x1000)
            said("", "at 0x1000 cannot be mapped")
            said("", "MR 0 has a bad page list")
            with raises(EPROTONOSUPPORT):
                device.share(version=17)
            said("", "has version 17")
        job.stop("INT")
    equal((job.status, len(job.output.splitlines())), (0, 10))
    no_instance_is_left()
    (RESULTS / "errors.txt").write_text(job.output)


@case
def a_full_send_queue_shows():
    with new_device() as device:
        link = Link(user_pd(device))
        with host().start(f"pvrdmactl stat -i 2 -c 2 {OURS}") as job:
            job.expect("\n\n")
            for _ in range(16):
                link.a.post(Op.SEND, link.source.sge())
            assert re.search(r"missing_cqe +16\n", job.wait()), job.output
        shown = ctl(f"show {OURS}")
        assert re.search(r"RTS +\S+ +\d+ +16 +16 +0 ", shown), shown
        for _ in range(16):
            link.b.receive(link.sink.sge())
            link.b.cq.take(Status.SUCCESS)
        wait_for(lambda: not device.mdev.stats()["missing_cqe"], "the sends")
    (RESULTS / "full_queue.txt").write_text(job.output + shown)


@case
def every_way_out_removes_the_instance():
    bystander()
    for signal in ("TERM", "HUP"):
        with host().start("exec pvrdmactl errors") as job:
            job.expect("following")
            job.stop(signal)
        no_instance_is_left()
    assert "no requests were seen" in ctl("latency -d 0.1 --buffer-kb 64")
    ctl("errors -d 0.1")
    no_instance_is_left()


@case
def each_obstacle_gets_one_line():
    need_lab("unloads the module")
    bystander()
    unknown = "00000000-0000-0000-0000-000000000001"
    for name in ("stat", "latency", "errors"):
        command = f"pvrdmactl {name}"
        one_line(f"{command} {unknown}", f"no device matches '{unknown}'")
        one_line(f"setpriv --reuid 65534 {command}", "no permission")
        one_line(f"unshare -m sh -c 'umount -l /sys/kernel/debug; {command}'",
                 "debugfs is not mounted")
    one_line("pvrdmactl stat rxe0", "no device matches 'rxe0'")
    one_line("pvrdmactl stat -i nan", "'nan' is not a positive number")
    one_line("pvrdmactl stat --json --prometheus", "not allowed with")
    ktap.release()
    host().run("rmmod pvrdma_mdev")
    try:
        for name in ("stat", "latency", "errors", "list"):
            one_line(f"pvrdmactl {name}", "modprobe pvrdma_mdev")
    finally:
        host().run("modprobe pvrdma_mdev")


ktap.main()
