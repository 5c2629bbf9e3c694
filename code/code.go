// Package code runs a model's code in a lasting sandbox: shell, Python, JavaScript and TypeScript.
//
// Python and JavaScript run in contexts that keep their variables. A context is a process in the sandbox, so it
// outlives the caller, and needs only the sandbox's own python, node or bun. All that comes back was written
// there: its size is bounded, but it is no more to be trusted than the code was.
package code

import (
	"io"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/lang"
)

// The languages. JavaScript and TypeScript share their contexts.
const (
	Shell      = lang.Shell
	Python     = lang.Python
	JavaScript = lang.JavaScript
	TypeScript = lang.TypeScript
)

const (
	// DefaultTimeout is that of a Call that has none.
	DefaultTimeout = 300 * time.Second
	// DefaultContext is the one that an empty name means.
	DefaultContext = "default"
)

// Interpreter runs code in one sandbox. It holds no connection, and may be used from many goroutines.
type Interpreter struct {
	client  *hutch.Client
	sandbox string
}

// New starts nothing.
func New(client *hutch.Client, sandbox string) *Interpreter { return &Interpreter{client, sandbox} }

// Call is a piece of code to run.
type Call struct {
	Code string
	// Language is one of the constants, or a short name such as py, bash, js or ts. If it is empty or "auto", the code decides,
	// and a variable of the Python context wins over a program of its name.
	Language string
	// Context names the variables to use. Calls in one context take turns. The shell has one only with Notebook.
	Context string
	// Notebook is for a program that expects what Jupyter would give. Displays are whole, a figure has its Chart, a picture
	// that PIL saves is shown, and the shell, which must be bash, keeps its variables and its folder.
	Notebook bool
	// Dir and User are as in hutch.Exec. In a context, they count only for the call that starts it.
	Dir, User string
	// Env and Secrets are as in hutch.Exec, and last for this call.
	Env, Secrets []string
	// Timeout interrupts the code. It includes the wait for its turn.
	Timeout time.Duration
	// Stdout and Stderr get all output as it comes, and OnDisplay each of the Displays.
	Stdout, Stderr io.Writer
	OnDisplay      func(Display)

	// probe runs nothing: the status says whether Python has a variable that Code names.
	probe bool
}

// Context is a process that holds variables.
type Context struct {
	Language string `json:"language"`
	Name     string `json:"name"`
	// ID is that of its hutch.Process, and RSS its memory in bytes.
	ID      int       `json:"id"`
	RSS     int64     `json:"rss"`
	Started time.Time `json:"started"`
}
