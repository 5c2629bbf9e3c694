# shellcheck shell=sh disable=SC2154,SC3013 # script.go sets state; every sh of Linux has -ef
# What root's sh runs in the machine. It reads this from stdin, and then a call of start or forget.
#
# $state/bin/SHA256   hutch
# $state/runs/PID     what a sandbox has changed in the root, while its init has that id
# $state/kept/KEY     the same of a lasting sandbox
PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
LC_ALL=C
export PATH LC_ALL
umask 077

say() { echo "hutch-says $*"; }

refuse() {
	say "$@"
	exit 1
}

need_tools() {
	for tool; do command -v "$tool" >/dev/null || refuse tool "$tool"; done
}

has_filesystem() {
	while read -r first second; do
		[ "${second:-$first}" != "$1" ] || return 0
	done </proc/filesystems
	return 1
}

need_root() {
	while read -r field _ user _; do
		[ "$field" != Uid: ] || [ "$user" = 0 ] || refuse root "$user"
	done </proc/$$/status
}

# enter_state makes sure that nobody else can have put a program there, or can read what sandboxes write.
enter_state() {
	need_root
	[ -d "$state" ] || { (umask 022 && mkdir -p "${state%/*}") && mkdir -p "$state"; } || refuse write "$state"
	modes=$(stat -L -c '%u %A %n' / "${state%/*/*}" "${state%/*}" "$state") || refuse write "$state"
	while read -r user mode name; do
		case $user:$mode in
		0:d????-??-?) ;;
		*) refuse owner "$name" ;;
		esac
	done <<-END
		$modes
	END
	cd "$state" || refuse write "$state"
	[ -d bin ] && [ -d runs ] && [ -d kept ] || mkdir -p bin runs kept || refuse write "$state"
}

# sweep removes what was left when the machine went down, or an init was killed.
sweep() {
	for left in runs/*; do
		[ ! -e "$left" ] || { [ "$left" != runs/$$ ] && [ -d "/proc/${left#runs/}" ]; } || rm -rf "$left"
	done
}

# receive SHA256 SIZE gives a program its name only once it is whole.
receive() {
	need_tools head sha256sum chmod mv sync
	say send
	# All is read even if the disk is full, since the other side listens only after it has sent all.
	head -c "$2" | { cat >runs/$$ || cat >/dev/null; }
	if [ "$(sha256sum <runs/$$)" != "$1  -" ] || ! chmod 700 runs/$$ || ! sync || ! mv -f runs/$$ "bin/$1"; then
		rm -f runs/$$
		refuse write "$state/bin"
	fi
	find bin -type f -mtime +30 -exec rm -f {} + 2>/dev/null
}

# evict DIR ends an init that has yet to notice that its connection broke. Each has its folder as its working one.
evict() {
	[ -f "$1/pid" ] && read -r pid <"$1/pid" && [ "/proc/$pid/cwd" -ef "$1" ] && kill "$pid" || return 0
	waited=0
	while [ "/proc/$pid/cwd" -ef "$1" ]; do
		[ $((waited += 1)) -le 20 ] || refuse busy "$pid"
		sleep 1
	done
}

# start ARCH SHA256 SIZE becomes the init.
start() {
	need_tools uname stat mkdir rm cat env
	system=$(uname -sm)
	[ "$system" = "Linux $1" ] || refuse arch "$system"
	enter_state
	for kind in fuse overlay; do
		has_filesystem $kind || { modprobe $kind </dev/null >&2 && has_filesystem $kind; } || refuse kernel $kind
	done
	[ "$(stat -f -c %t .)" != 794c7630 ] || refuse layer "$state"
	sweep
	[ -f "bin/$2" ] || receive "$2" "$3"
	[ -x "bin/$2" ] || refuse noexec "$state/bin/$2"
	say ready $$
	read -r dir || exit
	evict "$dir"
	{ mkdir -p "$dir" && cd "$dir" && echo $$ >pid; } || refuse write "$state/$dir"
	say running
	umask 022
	exec env -i "$state/bin/$2" __vm stdio
}

# forget KEY removes what a lasting sandbox and its services have kept.
forget() {
	need_root
	for dir in "$state/kept/$1" "$state/kept/$1"-*; do
		evict "$dir"
		rm -rf "$dir" || refuse write "$dir"
	done
	say forgotten
}
