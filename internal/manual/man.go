package manual

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// ManPages returns one for each command of a program's, by its file's name.
func ManPages(root *cobra.Command, version string, date time.Time) map[string]string {
	pages := map[string]string{}
	for _, command := range tree(root) {
		pages[pageName(command)+".1"] = manPage(command, version, date)
	}
	return pages
}

func pageName(command *cobra.Command) string {
	return strings.ReplaceAll(command.CommandPath(), " ", "-")
}

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, "\n.", "\n\\&.")

// roff also keeps a line that begins with a dot from being read as a request.
func roff(text string) string { return roffEscapes.Replace("\n" + text)[1:] }

func manPage(command *cobra.Command, version string, date time.Time) string {
	var page strings.Builder
	fmt.Fprintf(&page, ".TH %s 1 %s \"%s\" \"hutch manual\"\n.nh\n.ad l\n", strings.ToUpper(pageName(command)), date.Format(time.DateOnly), version)
	fmt.Fprintf(&page, ".SH NAME\n%s \\- %s\n.SH SYNOPSIS\n%s\n", pageName(command), roff(command.Short), roff(synopsis(command)))
	fmt.Fprintf(&page, ".SH DESCRIPTION\n%s\n", strings.ReplaceAll(roff(description(command)), "\n\n", "\n.PP\n"))
	var commands, flags, variables []option
	for _, below := range tree(command)[1:] {
		commands = append(commands, option{spelling: pageName(below) + "(1)", usage: below.Short})
	}
	flags = append(options(command.LocalFlags()), options(command.InheritedFlags())...)
	for _, v := range settings {
		if !command.HasParent() && strings.Contains(" "+v.readers+",", " "+command.Name()+",") {
			variables = append(variables, option{spelling: v.name, usage: strings.ReplaceAll(v.meaning, "`", "")})
		}
	}
	for _, section := range []struct {
		title string
		items []option
	}{{"COMMANDS", commands}, {"OPTIONS", flags}, {"ENVIRONMENT", variables}} {
		if len(section.items) > 0 {
			fmt.Fprintf(&page, ".SH %s\n", section.title)
		}
		for _, item := range section.items {
			fmt.Fprintf(&page, ".TP\n\\fB%s\\fR\n%s\n", roff(item.spelling), roff(item.usage))
		}
	}
	if command.Example != "" {
		fmt.Fprintf(&page, ".SH EXAMPLES\n.nf\n%s\n.fi\n", roff(example(command)))
	}
	if command.HasParent() {
		fmt.Fprintf(&page, ".SH SEE ALSO\n.BR %s (1)\n", command.Root().Name())
	}
	return page.String()
}
