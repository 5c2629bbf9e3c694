package docs_test

import (
	"flag"
	"fmt"
	"html"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var redraw = flag.Bool("redraw", false, "write start.svg from the table in performance.md")

// startRow has a name, a command and a median.
var startRow = regexp.MustCompile("(?m)^\\| ([^|]+) \\| `[^|]+` \\| ([\\d.]+) \\|")

func TestTheChartShowsTheTable(t *testing.T) {
	const file, labels, widest, rowHeight = "start.svg", 190, 400.0, 28
	_, section, _ := strings.Cut(files(t, ".md")["docs/performance.md"], "## Start-up\n")
	section, _, _ = strings.Cut(section, "\n## ")
	rows := startRow.FindAllStringSubmatch(section, -1)
	if len(rows) < 2 {
		t.Fatal("performance.md has no table of starts")
	}
	times, longest := make([]float64, len(rows)), 0.0
	for i, row := range rows {
		times[i], _ = strconv.ParseFloat(row[2], 64)
		longest = math.Max(longest, times[i])
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="680" height="%d" font-family="sans-serif" font-size="14">`+"\n", rowHeight*(len(rows)+1)+16)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/><text x="10" y="22" font-weight="bold">Median time to run true in a new sandbox</text>` + "\n")
	for i, row := range rows {
		top, width, colour := rowHeight*(i+1)+8, widest*times[i]/longest, "#9aa5b1"
		if strings.HasPrefix(row[1], "hutch") {
			colour = "#c2570c"
		}
		fmt.Fprintf(&svg, `<text x="10" y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="20" fill="%s"/><text x="%.1f" y="%[1]d">%[8]s ms</text>`+"\n",
			top+15, html.EscapeString(row[1]), labels, top, width, colour, labels+width+6, row[2])
	}
	svg.WriteString("</svg>\n")
	if *redraw {
		if err := os.WriteFile(file, []byte(svg.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if drawn, _ := os.ReadFile(file); string(drawn) != svg.String() {
		t.Errorf("%s is out of date: run `go test ./docs -redraw`", file)
	}
}
