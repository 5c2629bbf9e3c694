# Runs the calls of one shell context. protocol.go describes what it writes, and shell.go what it reads.
# shellcheck shell=bash

__hutch_mark() { builtin printf '\0%s%s\0%s' "$__hutch_nonce" "$1" "${2-}"; }

unset HUTCH_KERNEL
__hutch_count=0 __hutch_nonce='' __hutch_code='' __hutch_run=''
shopt -s expand_aliases
trap '((${#BASH_SOURCE[@]})) && return 130' INT
while IFS= builtin read -r __hutch_line <&3; do
	# Otherwise its caller went away in mid-line.
	[[ $__hutch_line == *' #end' ]] || continue
	builtin eval "$__hutch_line"
	# For each call, since bash takes a trap that has returned to be still running.
	trap - INT
	trap '((${#BASH_SOURCE[@]})) && return 130' INT
	__hutch_mark B >&5
	__hutch_mark B >&4
	# Sourced at the top, so that `declare` lasts and an interrupt has something to return from.
	builtin eval "$__hutch_run source /dev/fd/6" 6<<<"$__hutch_code" 3<&- 4>&- 5>&-
	__hutch_mark S "$?" >&4
	__hutch_mark C "$((++__hutch_count))" >&4
	__hutch_mark E >&5
	__hutch_mark E >&4
done
