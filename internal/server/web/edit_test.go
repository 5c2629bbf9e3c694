package web

import "testing"

func TestEditKeepsTheRestOfTheFile(t *testing.T) {
	cpus := func(value string) change { return change{Set: map[string]string{"cpus": value}} }
	plus, minus := change{Add: map[string]string{"allow": "b.test"}}, change{Remove: map[string]string{"allow": "b.test"}}
	for _, c := range []struct {
		before string
		change change
		after  string
	}{
		{"", cpus("2"), "cpus = \"2\"\n"},
		{"cpus  = 4 # few\n[boost]\ncpus = 8\n", cpus("2"), "cpus  = \"2\" # few\n[boost]\ncpus = 8\n"},
		{"# mine\n\n# more\n[boost]\ncpus = 8\n", cpus("2"), "# mine\n\ncpus = \"2\"\n# more\n[boost]\ncpus = 8\n"},
		{"boost.cpus = 8 # no line end", cpus("2"), "boost.cpus = 8 # no line end\ncpus = \"2\"\n"},
		{"\ufeffpids = 9\r\n", cpus("2"), "\ufeffpids = 9\r\ncpus = \"2\"\r\n"},
		{"env = ['''\ncpus = 1\n''']\n'cpus' = 4\n", cpus(""), "env = ['''\ncpus = 1\n''']\n"},
		{"cpus = 4 # few\n", cpus(""), "# few\n"},
		{"", plus, "allow = [\"b.test\"]\n"},
		{"allow = []", plus, `allow = ["b.test"]`},
		{"allow = 'a.test' # one", plus, `allow = ['a.test', "b.test"] # one`},
		{"allow = ['b.test']", plus, "allow = ['b.test']"},
		{"allow = ['a.test',]", plus, `allow = ['a.test', "b.test",]`},
		{"allow = [\n  'a.test' # docs, mostly\n]\n", plus, "allow = [\n  'a.test', # docs, mostly\n  \"b.test\",\n]\n"},
		{"allow = ['a.test', 'b.test']", minus, "allow = ['a.test']"},
		{"allow = ['b.test', 'a.test', 'b.test']", minus, "allow = ['a.test']"},
		{"allow = 'b.test'", minus, "allow = []"},
		{"allow = [\n  # first\n  'b.test',\n  'a.test', # docs\n]\n", minus, "allow = [\n  # first\n  'a.test', # docs\n]\n"},
		{"allow = ['b.test' # why, indeed\n, 'a.test']", minus, "allow = [# why, indeed\n 'a.test']"},
		{"# nothing\n", minus, "# nothing\n"},
		{"", cpus("1\"\nnet = \"open"), `cpus = "1\"\nnet = \"open"` + "\n"},
	} {
		if got, err := edit(c.before, c.change); err != nil || got != c.after {
			t.Errorf("%q with %v: got %q, %v; want %q", c.before, c.change, got, err, c.after)
		}
	}
	for before, c := range map[string]change{"cpus = ": cpus("2"), "\xff\xfec\x00": cpus("2"), "pids = 9": cpus("\a")} {
		if got, err := edit(before, c); err == nil {
			t.Errorf("%q with %v gave %q", before, c, got)
		}
	}
}
