# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Completion for pvrdmactl. Options come from its own help.

_pvrdmactl()
{
	local word=${COMP_WORDS[COMP_CWORD]} choices

	case $COMP_CWORD,${COMP_WORDS[COMP_CWORD - 1]},$word in
	1,*) choices="create set remove network list show doctor selftest stat latency errors" ;;
	*,--doorbell,*) choices="auto trap kvm poll" ;;
	*,--parent,* | *,-p,* | 2,selftest,[!-]* | 2,selftest,) choices=$(ls /sys/class/pvrdma_mdev 2>/dev/null) ;;
	*,--direct,*) choices="off self all" ;;
	*,--workers,*) choices=$(seq 16) ;;
	*,--traffic-class,*) choices=guest ;;
	*,--service-level,*) choices="guest $(seq 0 7)" ;;
	*,--tap,*) choices=$(ls /sys/class/net) ;;
	*,--user,*) choices=$(compgen -u) ;;
	*,*,-*) choices=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -oE -- '--[a-z-]+') ;;
	*) choices=$(find /sys/bus/mdev/drivers/pvrdma_mdev -name '*-*' -printf '%f\n' 2>/dev/null) ;;
	esac
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word" | sort -u)
}

complete -F _pvrdmactl pvrdmactl
