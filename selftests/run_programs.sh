#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs test programs, and reports as kselftest's runner does.
#
# usage: run_programs.sh [[PROFILE/]PROGRAM[:TEXT,...] | [PROFILE/]FOLDER/]...
#
# A PROGRAM is named with or without test_ and .py. With TEXT, only the cases whose names
# contain one of the texts are run. A FOLDER stands for all its programs, and no argument for
# every folder but long/. A PROFILE sets PVRDMA_PROFILE.
set -u
cd "$(dirname "$0")" || exit
export PYTHONPATH=$PWD:$PWD/../tools:/usr/share/pvrdma-mdev

# expand ARGUMENT: prints the programs of a folder, or else the argument itself.
expand()
{
	local folder=${1%/} file

	[[ $1 = */ ]] || { echo "$1"; return; }
	for file in "${folder##*/}"/test_*.py; do
		file=${file##*/test_}
		echo "${folder%"${folder##*/}"}${file%.py}"
	done
}

if [ $# = 0 ]; then
	for folder in */; do
		[ "$folder" = long/ ] || ! compgen -G "${folder}test_*.py" >/dev/null || set -- "$@" "$folder"
	done
fi
mapfile -t programs < <(for argument; do expand "$argument"; done)
set -- "${programs[@]}"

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
	PVRDMA_PROFILE=$profile timeout --foreground -k 20 "$limit" ./*/"$program" "${cases[@]}" 2>&1 |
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
