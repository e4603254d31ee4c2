# SPDX-License-Identifier: GPL-2.0
"""selftest's report. Text is printed as it comes, in case the host hangs."""

import json
import textwrap
from typing import Any, Mapping

PASS, FAIL, SKIP = "pass", "FAIL", "skip"


class Report:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.checks: list[dict[str, Any]] = []
        self.record: dict[str, Any] = {}

    def _print(self, text: str) -> None:
        if not self.as_json:
            print(text, flush=True)

    def host(self, facts: Mapping[str, str]) -> None:
        self.record["host"] = facts
        for name, text in facts.items():
            self._print(f"{name + ':':12}{text}")

    def limits(self, limits: Mapping[str, int]) -> None:
        self.record["limits"] = limits
        self._print(textwrap.fill(
            " ".join(f"{name}={value}" for name, value in limits.items()), 79,
            initial_indent=f"{'limits:':12}", subsequent_indent=" " * 12))

    def result(self, name: str, result: str, detail: str = "",
               seconds: float = 0) -> None:
        self._print("\n" * (not self.checks) + f"{result}  {name:20}"
                    f"{seconds:5.1f} s  {detail}".rstrip())
        self.checks.append({"name": name, "result": result.lower(),
                            "detail": detail, "seconds": round(seconds, 3)})

    def count(self, result: str) -> int:
        return sum(one["result"] == result.lower() for one in self.checks)

    def finish(self, earlier: list[str], log: list[str], whole: bool) -> None:
        for title, lines in (("kernel log before the test", earlier),
                             ("kernel log", log)):
            self._print("\n  ".join([f"\n{title}:", *(lines or ["nothing"])]))
        verdict = ("failed" if self.count(FAIL) else
                   "passed" if whole else "incomplete")
        self._print(f"\n{verdict}: {self.count(PASS)} passed, "
                    f"{self.count(FAIL)} failed, {self.count(SKIP)} skipped")
        if self.as_json:
            print(json.dumps(self.record | {
                "checks": self.checks, "earlier_kernel_log": earlier,
                "kernel_log": log, "result": verdict}, indent=2), flush=True)
