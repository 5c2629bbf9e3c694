package agent

import "slices"

// installScript takes a package, a prefix and the command. The agents' own install scripts put their programs in place.
const installScript = `package=$1 prefix=$2; shift 2
if ! command -v "$1" >/dev/null; then
	command -v npm >/dev/null || { echo "hutch: the image has neither $1 nor npm to install it with; the image named default has npm" >&2; exit 127; }
	echo "hutch: installing $1 in the sandbox, once" >&2
	npm install --global --prefix "$prefix" --no-audit --no-fund --no-update-notifier --loglevel=error --ignore-scripts=false "$package" >&2 </dev/null || exit 125
fi
exec "$@"`

// InstalledFirst returns a command that installs a known agent under prefix if PATH lacks it, and then runs it. Any other is left as it is.
func InstalledFirst(args []string, prefix string) []string {
	i := slices.Index(Names(), args[0])
	if i < 0 {
		return args
	}
	return append([]string{"/bin/sh", "-c", installScript, "sh", profiles[i].Package, prefix}, args...)
}
