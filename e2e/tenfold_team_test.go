//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// The rows are made up in the database, since real ones would take hours. The dashboard reads them through its routes.
func TestTenTimesTheListsOfAnOrganisation(t *testing.T) {
	if !testkit.Long() {
		t.Skip("set HUTCH_TEST_LONG=1")
	}
	owner, ada, _ := newAcme(t)
	db, _ := owner.u.database()
	// insert adds a row for each i from 1 to count.
	insert := func(table string, count int, row string) {
		_, err := db.ExecContext(t.Context(), fmt.Sprintf(
			`INSERT INTO %s WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d) SELECT %s FROM n`, table, count, row))
		testkit.Check(t, err)
	}
	insert("members", 9997, `'m' || i, 'acme', 'm' || i || '@acme.test', NULL, '', 'member', 'active', '{}', 0, 0`)
	insert("handovers", 10_000, `'h' || i, 'acme', 'm1', '', 'h' || i, '', 'purged', 0, '', i, FALSE, ''`)
	d := dashboard{newBrowser(t), owner}
	d.signInAs("owner@acme.test")
	open := func(tab string) { d.eval(`location.hash = "#/org/acme/` + tab + `"`) }

	open("")
	d.sees("1–50 of 10,000")
	equal(t, d.eval(`import("/static/api.js").then(api => api.everything("`+acme+`/members")).then(all => all.length + " " + new Set(all.map(m => m.id)).size)`), "10000 10000")

	latest := asked[[]struct{ ID string }](owner, "GET", acme+"/handovers", "")
	equal(t, fmt.Sprint(len(latest), latest[0], latest[len(latest)-1]), "1000 {h10000} {h9001}")
	open("offboarding")
	d.sees("1–50 of 1,000")

	// Each day has 10,000 rows.
	addDays := func(from, to int) {
		for ; from < to; from++ {
			_, err := db.ExecContext(t.Context(), `INSERT INTO model_usage SELECT id, $1, 'openai', 1, 1, 1, 0 FROM members`, time.Now().UTC().AddDate(0, 0, -from).Format(time.DateOnly))
			testkit.Check(t, err)
		}
	}
	type usage []struct{ Day string }
	addDays(0, 9)
	open("models")
	d.sees("Use in the last 30 days", "1–50 of 10,000")
	lacks(t, d.eval("document.body.innerText"), "These totals")
	addDays(9, 100)
	rows := asked[usage](owner, "GET", acme+"/usage?days=366", "")
	equal(t, len(rows), 100_000)
	var oldest string
	testkit.Check(t, db.QueryRowContext(t.Context(), `SELECT DISTINCT day FROM model_usage ORDER BY day DESC LIMIT 1 OFFSET 9`).Scan(&oldest))
	equal(t, rows[len(rows)-1].Day, oldest)
	equal(t, len(asked[usage](ada, "GET", acme+"/usage?days=366", "")), 100)

	// After the last real act, since these are not in the trail's chain.
	insert("audit", 500, `1000 + i, 0, 'acme', 'somebody', 'made.up', 'entry-' || i || '.', '', ''`)
	open("audit")
	for last := 500; last > 0; last -= 50 {
		d.sees(fmt.Sprintf("entry-%d.", last), fmt.Sprintf("entry-%d.", last-49))
		equal(t, strings.Count(d.eval("document.body.innerText"), "entry-"), 50)
		d.press("Older")
	}
	d.sees("org.make", "Page 11")
	open("models")
	d.sees("These totals may lack use on " + oldest)
	equal(t, d.console(), "")
}
