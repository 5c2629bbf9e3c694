package lang

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// commands are the programs that are common alone, or before what could be an operator. df is more often a DataFrame.
const commands = `ls ll pwd cd make date whoami id env printenv uname hostname uptime free nproc lscpu lsblk ps top du tree mount
	history clear true false exit wait jobs sh bash git npm yarn pnpm pip node python python3 pytest tox mypy ruff tsc cargo
	echo cat rm cp mv find grep wc head tail chmod mkdir touch stat tar sync nvidia-smi`

// A sign is a kind of line, and the language that it proves. One with no language proves nothing.
type sign struct {
	language string
	line     *regexp.Regexp
}

// signs are tried in order. They are compiled on first use, since every start of hutch links them.
var signs = sync.OnceValue(func() (all []sign) {
	const name = `[\pL_][\pL\pN_]*`
	for _, s := range [][2]string{
		{Python, `^#!.*python`},
		{Shell, `^#!`},
		{"", `^(#|$)`},
		{TypeScript, `^(const|let|var) +[\w$]+ *: *\S.*=`},
		{JavaScript, `^(const +[\w$]+ *=|var +[\w$]+ *=|let +[\w$]+ +=|(const|let|var) +[{\[].*[}\]] *=|console\.(log|error|warn|info|table|dir)\(|// )`},
		{JavaScript, `^(async +function\b|function +[\w$]+ *\( *[\w${\[]|import +([\w$\s,{}*]+ from *)?["'])`},
		{Python, `^(![^\s]|%+\w|@\w)`},
		{Python, `^(import|from|def|class|async|await|with|try|del|assert|raise|lambda|pass|print|not|global|return|yield)($|[\s:(])`},
		{Shell, `^for (\(\(|\w+ in .*; *do\b)|^(if|while|until) .*; *(then|do)\b|^(if|while) (\[\[? |! )|^(then|do|fi|done)$`},
		{Python, `^(if|elif|for|while|match)\b.*:( |$)|^for .* in [\w.]+\(`},
		{"", `^(if|for|while)\b`},
		{Shell, `^[\w-]+ *\(\) *(\{|$)\s*\S.*|^[\w-]+ *\(\) *\{`},
		{Python, `^\w+=[\w.]+ +(if|and|or|in|is|not) |^\w+ +(\+|==|!=|<=|>=) |^\w+ - [\w.]+\(`},
		// An assignment with no spaces may be either, unless it expands something or comes before a command.
		{Shell, `^\w+=("[^"]*|[^\s'"(\[{]*)[$` + "`" + `]|^\w+=([~/]|\.\.?/)`},
		{Shell, `^(\w+=("[^"]*"|'[^']*'|[^\s'"(\[{,;]*) +)+(\./|/\w|&&|[a-z][\w-]*($| +[^\s=]))`},
		{"", `^\w+=("[^"]*"|'[^']*'|[\w.:/-]*|\([\w\s"'.-]*\))$`},
		{Python, `^` + name + `(\.` + name + `)*([(\[,]|:\s| *(\*\*|//|[-+*/%|&^:])?=)`},
		{Shell, `^(` + strings.Join(strings.Fields(commands), "|") + `)($|[\s;|&<>])`},
		{Python, `^` + name + `(\.` + name + `)* +(is|in|not in|if|and|or|for) `},
		{Shell, `^(\.{0,2}/|~|\$|\. |>|: |! |"\$|\[\[? +(-\w |["$!])|\{ .*; *\}|\{$|\( *[a-z]+ +[^-+*/%<>=\s].*(&&|;))`},
		{Shell, `^[\w.-]+(/[\w.-]+)*\.(sh|bash)\b|^\d*[a-zA-Z][\w.+-]* +(--?[a-zA-Z]|-\d+ +\w|<\([a-z]+ |[\pL\pN_"'$~.]|/\S|\*\.|<<|&&|\|\||\\$)`},
		{Shell, `^[a-zA-Z][\w-]* *(\| *(head|tail|grep|sort|wc|less|jq|tee)\b|2>|>>? *\S*\.(txt|log|json|csv)$|&$)`},
		{Python, ``},
	} {
		all = append(all, sign{s[0], regexp.MustCompile(s[1])})
	}
	return all
})

// Detect tells Python from Shell and plain JavaScript, by the first line that can be only one of them. It does not
// parse, so broken Python is still Python. What could be several, like x=1, is Python, where it has a lasting effect.
func Detect(code string) string {
	const longestLine, mostLines = 2000, 1000
	seen := 0
	for line := range strings.Lines(code) {
		line = strings.TrimSpace(strings.TrimPrefix(line[:min(len(line), longestLine)], "\uFEFF"))
		// Of `x=1; echo $x`, it is the second part that tells.
		for first, rest, found := strings.Cut(line, ";"); found && !strings.ContainsAny(first, " #") && judge(first) == ""; {
			line = strings.TrimSpace(rest)
			first, rest, found = strings.Cut(line, ";")
		}
		if language := judge(line); language != "" {
			return language
		}
		if seen++; seen == mostLines {
			break
		}
	}
	return Python
}

func judge(line string) string {
	all := signs()
	return all[slices.IndexFunc(all, func(s sign) bool { return s.line.MatchString(line) })].language
}
