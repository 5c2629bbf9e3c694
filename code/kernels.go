package code

import (
	_ "embed" // the kernels

	"github.com/hutch/hutch"
)

var (
	//go:embed kernels/hutch_kernel.py
	pythonKernel string
	//go:embed kernels/hutch_display.py
	pythonDisplay string
	//go:embed kernels/hutch_notebook.py
	pythonNotebook string
	//go:embed kernels/hutch_chart.py
	pythonChart string
	//go:embed kernels/kernel.bash
	shellKernel string
	//go:embed kernels/kernel.cjs
	javaScriptKernel string
)

const (
	// privateStreams leaves the code /dev/null to read, and the kernel copies that the code does not redirect.
	privateStreams = "exec 3<&0 4>&1 5>&2 </dev/null\n"

	findPython = `python=$(command -v python3 || command -v python) || { echo "python3: command not found" >&2; exit 127; }` + "\n"

	startPython = privateStreams + findPython + `export PYTHONIOENCODING=utf-8:backslashreplace PYTHONUNBUFFERED=1
exec "$python" -c 'import os; exec(os.environ.pop("HUTCH_LOADER"))'`

	pythonLoader = `import sys
sys.path[:] = filter(None, sys.path)
for name in "hutch_chart", "hutch_display", "hutch_notebook", "hutch_kernel":
    module = sys.modules[name] = type(sys)(name)
    exec(compile(os.environ.pop(name.upper()), "<" + name + ">", "exec"), vars(module))
module.main()`

	startShell = privateStreams + `exec bash -c 'eval "$HUTCH_KERNEL"' bash`

	startJavaScript = privateStreams + `if command -v node >/dev/null; then set -- node
elif command -v bun >/dev/null; then set -- bun --no-install
else echo "node: command not found" >&2; exit 127; fi
exec "$@" -e 'require("node:fs"); eval(process.env.HUTCH_KERNEL)'`
)

// kernelCommand passes the source in the environment, so that it needs no file and stays out of process lists.
func kernelCommand(call Call) *hutch.Exec {
	script, env := startJavaScript, []string{"HUTCH_KERNEL=" + javaScriptKernel}
	switch call.Language {
	case Shell:
		script, env = startShell, []string{"HUTCH_KERNEL=" + shellKernel}
	case Python:
		script, env = startPython, []string{
			"HUTCH_LOADER=" + pythonLoader, "HUTCH_KERNEL=" + pythonKernel, "HUTCH_DISPLAY=" + pythonDisplay, "HUTCH_NOTEBOOK=" + pythonNotebook,
			"HUTCH_CHART=" + pythonChart,
		}
	}
	return &hutch.Exec{
		Args: []string{"sh", "-c", `start=$HUTCH_START; unset HUTCH_START; eval "$start"`, call.Language + "-context"},
		Env:  append(env, "HUTCH_START="+script), Dir: call.Dir, User: call.User,
	}
}
