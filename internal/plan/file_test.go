package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hint"
)

func checked(text string) (Plan, error) {
	p, err := Parse("p.toml", []byte(text))
	if p.Limits = p.Limits.Over(DefaultLimits); err != nil {
		return p, err
	}
	return p, p.Check()
}

const two = "[[task]]\nid = 'a'\ncommand = 'true'\n\n[[task]]\nid = 'b'\ncommand = 'true'\n"

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	if _, err := checked(two + "needs = 'a'\n[task.policy]\nnet = 'off'\n[task.env]\nA = 'b'"); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		two + "needs = ['b']": "p.toml:5: there is a cycle: b needs b",
		"mode = 'chain'\n[[task]]\ncommand = 'x'\nneeds = 'b'\n" + two: "p.toml:2: there is a cycle: task1 needs b needs a needs task1",
		two + "needs = ['aa']":                              `p.toml:5: b needs "aa", which is no task`,
		two + "[[task]]\nid = 'A'\ncommand = 'x'":           "p.toml:8: the id A is taken, by the task at p.toml:1",
		two + "comand = 'x'":                                `p.toml:8: there is no key "comand"`,
		two + "[task.policy]\nallow = 'a.test'":             `p.toml:9: a task cannot set "allow"`,
		two + "step = 5":                                    "p.toml:8: step takes a time",
		two + "env = { HUTCH_INPUT = 'x' }":                 `p.toml:5: "HUTCH_INPUT" cannot name`,
		two + "score = 'x'":                                 "p.toml:5: b has nothing to choose from",
		two + "id = 'again'":                                "p.toml:8: ",
		two + "[limits]\ntasks = 1":                         "p.toml:5: the plan has over 1 tasks",
		"\n[limits]\ndepth = 9\n" + two:                     "p.toml:2: the limit depth must be",
		"version = 2\nnews = 1":                             "p.toml:1: it is for a newer hutch",
		"mode = 'batch'\ncommand = 'x'":                     "p.toml:1: a batch needs inputs",
		"mode = 'batch'\ninputs = 'x'\ncommand = 'echo {}'": "p.toml:3: an input is never put into other text",
		"mode = 'spawn'\n" + two:                            "p.toml:2: the mode spawn has no [[task]]",
		"[[task]]\nid = '../x'\ncommand = 'x'":              `p.toml:1: "../x" cannot be an id`,
		"":                                                  "p.toml:1: it has no task",
	} {
		if _, err := checked(text); !strings.HasPrefix(fmt.Sprint(err), want) || len(hint.Of(err)) == 0 {
			t.Errorf("%q gave %v with the hints %q, not %s", text, err, hint.Of(err), want)
		}
	}
}

func TestAnInputIsAnArgumentAndNeverCode(t *testing.T) {
	const input = "a $(b)"
	for want, command := range map[string]Command{
		`["sh" "-c" "echo $1" "sh" "a $(b)"]`:        {Script: "echo $1"},
		`["bash" "-e" "-c" "echo $1" "sh" "a $(b)"]`: {Args: []string{"bash", "-e", "-c", "echo $1"}},
		`["cp" "a $(b)" "to"]`:                       {Args: []string{"cp", "{}", "to"}},
		`["wc" "-c" "a $(b)"]`:                       {Args: []string{"wc", "-c"}},
	} {
		if got := fmt.Sprintf("%q", command.Argv(new(input), true)); got != want || command.splices() != "" {
			t.Errorf("%v gave %s, and splices %q", command, got, command.splices())
		}
	}
	for _, args := range [][]string{{"{}"}, {"sh", "-ec", "{}"}, {"sh", "-c"}, {"sh", "-ec"}, {"sh", "-c", "echo {}"}, {"pi", "-p", "fix {}"}} {
		if (Command{Args: args}).splices() == "" {
			t.Errorf("%q is accepted", args)
		}
	}
}

func FuzzPlanFile(f *testing.F) {
	for _, seed := range []string{two, "task = [{command = ['a', 'b'], inputs = ['c']}]", "mode = 'alternatives'\ncommand = 'a'", "[task]\n[[task.a]]\n[task.b]", "\xff\xfe[\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := checked(text); err == nil && len(Describe(p).Tasks) < len(p.Tasks) {
			t.Error("a task is lost")
		} else if err != nil && !strings.HasPrefix(err.Error(), "p.toml") {
			t.Errorf("%v names no file", err)
		}
	})
}
