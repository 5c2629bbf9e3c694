// Package docs_test holds the Markdown files to the source.
package docs_test

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var repository = os.DirFS("..")

// files returns the text of each file whose name ends so, by its path.
func files(t *testing.T, suffix string) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "node_modules", "testdata"}, entry.Name()):
			return fs.SkipDir
		case entry.IsDir() || !strings.HasSuffix(name, suffix):
			return nil
		}
		text, err := fs.ReadFile(repository, name)
		found[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d files that end in %s: %v", len(found), suffix, err)
	}
	return found
}

// captured returns the first group of each match.
func captured(pattern *regexp.Regexp, text string) (groups []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`([^`\n]+)`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`\]\([^)]*\)|[^\pL\pN _-]`)
)

// anchors returns those that GitHub gives a page's headings.
func anchors(page string) (all []string) {
	seen := map[string]int{}
	for _, title := range captured(heading, codeBlock.ReplaceAllString(page, "")) {
		anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor += "-" + strconv.Itoa(seen[anchor]-1)
		}
		all = append(all, anchor)
	}
	return all
}

// links returns where a page's relative links lead, from the top of the repository.
func links(t *testing.T, name, page string) (targets []*url.URL) {
	t.Helper()
	for _, text := range captured(link, codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(page, ""), "")) {
		target, err := url.Parse(text)
		switch {
		case err != nil:
			t.Errorf("%s: %v", name, err)
			continue
		case target.IsAbs():
			continue
		case target.Path == "":
			target.Path = name
		default:
			target.Path = path.Join(path.Dir(name), target.Path)
		}
		targets = append(targets, target)
	}
	return targets
}

func TestLinksResolve(t *testing.T) {
	pages := files(t, ".md")
	for name, page := range pages {
		for _, target := range links(t, name, page) {
			if _, err := fs.Stat(repository, target.Path); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, target.Path)
			} else if target.Fragment != "" && !slices.Contains(anchors(pages[target.Path]), target.Fragment) {
				t.Errorf("%s links to %s, which is no heading", name, target)
			}
		}
	}
}

func TestTheIndexHasEveryPage(t *testing.T) {
	const index = "docs/README.md"
	pages := files(t, ".md")
	listed := links(t, index, pages[index])
	for name := range pages {
		if path.Dir(name) == "docs" && name != index && !slices.ContainsFunc(listed, func(u *url.URL) bool { return u.Path == name }) {
			t.Errorf("%s has no link to %s", index, name)
		}
	}
}

func TestPagesThatTheSourceNamesExist(t *testing.T) {
	page := regexp.MustCompile(`[ "](docs/[\w/-]+\.md)`)
	for name, source := range files(t, ".go") {
		for _, named := range captured(page, source) {
			if _, err := fs.Stat(repository, named); err != nil && !strings.HasSuffix(name, "_test.go") {
				t.Errorf("%s names %s, which does not exist", name, named)
			}
		}
	}
}

var (
	testFunction = regexp.MustCompile(`(?m)^func ((?:Test|Fuzz)\w+)\(`)
	citedTest    = regexp.MustCompile(`\b((?:Test|Fuzz)[A-Z]\w*)`)
	// After -run, a name stands for every test that begins with it.
	runFlag    = regexp.MustCompile(`-run[ =]\S+`)
	suiteCheck = regexp.MustCompile(`(?m)^\t\{"([A-Z]\w+)", `)
	citedCheck = regexp.MustCompile("`(?:commands|files|network|secrets)/([A-Z]\\w+)`")
)

func TestCitedTestsExist(t *testing.T) {
	var tests, checks []string
	for name, source := range files(t, ".go") {
		if tests = append(tests, captured(testFunction, source)...); path.Dir(name) == "internal/backendtest" {
			checks = append(checks, captured(suiteCheck, source)...)
		}
	}
	for name, page := range files(t, ".md") {
		for _, cited := range captured(citedTest, runFlag.ReplaceAllString(page, "")) {
			if !slices.Contains(tests, cited) {
				t.Errorf("%s cites %s, which is no test", name, cited)
			}
		}
		for _, start := range captured(citedTest, strings.Join(runFlag.FindAllString(page, -1), " ")) {
			if !slices.ContainsFunc(tests, func(test string) bool { return strings.HasPrefix(test, start) }) {
				t.Errorf("%s runs %s, with which no test begins", name, start)
			}
		}
		for _, cited := range captured(citedCheck, page) {
			if !slices.Contains(checks, cited) {
				t.Errorf("%s cites %s, which is no check of the conformance suite", name, cited)
			}
		}
	}
}

// literals returns the strings in a Go file, one on each line, without its comments.
func literals(source string) string {
	var s scanner.Scanner
	var all strings.Builder
	s.Init(token.NewFileSet().AddFile("", -1, len(source)), []byte(source), nil, 0)
	for {
		_, kind, quoted := s.Scan()
		if kind == token.EOF {
			return all.String()
		}
		if text, err := strconv.Unquote(quoted); kind == token.STRING && err == nil {
			all.WriteString(text + "\n")
		}
	}
}

var (
	messageTable = regexp.MustCompile(`(?m)^\| hutchd? says \|.*\n((?:\|.*\n)+)`)
	firstCell    = regexp.MustCompile(`(?m)^\|([^|]*)`)
	testingOnly  = regexp.MustCompile(`_test\.go$|^(bench|internal/testkit|internal/backendtest)/`)
)

// A quote has … for each part that varies. One file must have all of its other parts.
func TestQuotedMessagesAreInTheSource(t *testing.T) {
	var sources []string
	for name, source := range files(t, ".go") {
		if !testingOnly.MatchString(name) {
			sources = append(sources, literals(source))
		}
	}
	rows := strings.Join(captured(messageTable, files(t, ".md")["docs/troubleshooting.md"]), "")
	quotes := captured(codeSpan, strings.Join(captured(firstCell, rows), "\n"))
	if len(quotes) == 0 {
		t.Fatal(`troubleshooting.md has no table that begins "hutch says"`)
	}
	for _, quote := range quotes {
		parts := strings.Split(quote, "…")
		if !slices.ContainsFunc(sources, func(source string) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(source, strings.TrimSpace(part)) })
		}) {
			t.Errorf("no source file says %q", quote)
		}
	}
}
