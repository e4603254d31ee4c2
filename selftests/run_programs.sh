#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs test programs and reports as kselftest's runner does. An argument is a
# program, with or without test_ and .py, and may end in :TEXT[,TEXT...] to
# run only the cases whose names contain one of those. PROFILE/ before it sets
# PVRDMA_PROFILE.
set -u
cd "$(dirname "$0")" || exit

limit=${TEST_TIMEOUT:-$(sed -n 's/^timeout=//p' settings)}
failed=0
number=0

echo "TAP version 13"
echo "1..$#"
for argument; do
	name=${argument%%:*}
	profile=${PVRDMA_PROFILE:-}
	[[ $name != */* ]] || profile=${name%/*} name=${name#*/}
	name=${name#test_}
	program=test_${name%.py}.py
	title="selftests: pvrdma_mdev: $program${profile:+ as $profile}"
	cases=()
	[[ $argument != *:* ]] || IFS=, read -ra cases <<<"${argument#*:}"
	number=$((number + 1))

	echo "# $title"
	PVRDMA_PROFILE=$profile timeout --foreground -k 20 "$limit" "./$program" "${cases[@]}" 2>&1 |
		sed -u 's/^/# /'
	status=${PIPESTATUS[0]}
	case $status in
	0) echo "ok $number $title" ;;
	4) echo "ok $number $title # SKIP" ;;
	124) echo "not ok $number $title # TIMEOUT $limit seconds" ;;
	*) echo "not ok $number $title # exit=$status" ;;
	esac
	[[ $status = [04] ]] || failed=1
done
exit "$failed"
