//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/testkit"
)

// The people of acme: its owner, its admin, and a member who leaves.
const acmeOwner, acmeAdmin, acmeLeaver = "ada@acme.test", "bob@acme.test", "cy@acme.test"

func TestTeamPages(t *testing.T) {
	u := newUser(t)
	u.behindProxy(func(http.ResponseWriter, *http.Request) {})
	d := dashboard{newBrowser(t), u.hutchd("--backup-dir", u.root+"/backups")}
	for _, step := range []struct {
		name string
		do   func(dashboard)
	}{
		{"the operator", makesAnOrganisation}, {"members", managesMembers}, {"policy", setsTheCeiling}, {"a member", offersAMemberTheirOwn},
		{"keys", makesAndRevokesKeys}, {"models", managesModels}, {"offboarding", offboardsAndRestores},
		{"long lists", turnsPages}, {"leaving", losesARoleAndLeaves},
	} {
		t.Log(step.name)
		step.do(d)
		equal(t, d.console(), "")
	}
}

func (d dashboard) signInAs(email string) {
	d.t.Helper()
	d.do(chromedp.Navigate(d.u.operate("link", "--url", d.url, "--member", email)))
	d.sees(email, "New sandbox")
}

// choose picks an option by its label, in the dialog if one is open.
func (b *browser) choose(name, label string) {
	b.t.Helper()
	b.until(fmt.Sprintf(`(c => (c.value = [...c.options].find(o => o.text === %q).value, c.dispatchEvent(new Event("change"))))(
		(document.querySelector("dialog") ?? document).querySelector("select[name=%s]"))`, label, name))
}

// offers waits until the labels of what a selector matches are just these.
func (b *browser) offers(selector, labels string) {
	b.t.Helper()
	b.until(fmt.Sprintf(`[...document.querySelectorAll(%q)].map(c => c.ariaLabel ?? c.textContent).join(", ") === %q`, selector, labels))
}

// agree presses a dialog's button, and waits for it to close.
func (b *browser) agree(label string) {
	b.t.Helper()
	b.until(`document.querySelector("dialog")`)
	b.press(label)
	b.until(`!document.querySelector("dialog")`)
}

func makesAnOrganisation(d dashboard) {
	d.do(chromedp.Navigate(d.link))
	d.offers(".top nav a", "Sandboxes, Settings")
	d.press("Settings")
	d.press("make an organisation")
	d.sees("No organisations yet")
	d.fill("org", "Not A Name")
	d.press("Make")
	d.sees("cannot name an organisation", "lower-case letters")
	d.expectsLog("400")
	d.fill("org", "acme")
	d.fill("owner", acmeOwner)
	d.press("Make")
	d.sees("you have every role here", acmeOwner)

	d.press("Keys")
	d.fill("name", "made for her")
	d.choose("member", acmeOwner)
	d.press("Make key")
	d.sees(acmeOwner + " · made")
	d.press("hutch")
	d.offers(".top nav a", "Sandboxes, Organisations, Settings")
}

func managesMembers(d dashboard) {
	d.signInAs(acmeOwner)
	d.press("Organisation")
	for _, email := range []string{acmeAdmin, acmeLeaver} {
		d.fill("email", email)
		d.press("Add")
		d.sees(email + " is added")
	}
	d.fill("email", acmeOwner)
	d.press("Add")
	d.sees("is here already, as owner")

	d.press("Edit " + acmeAdmin)
	d.choose("role", "admin")
	d.fill("sandboxes", "5")
	d.fill("memory", "lots")
	d.press("Save")
	d.until(`document.querySelector("dialog [role=alert]").innerText.includes("a size like 4g")`)
	d.expectsLog("400")
	d.fill("memory", "1g")
	d.agree("Save")
	d.sees("5 sandboxes · 1g of memory")
	contains(d.t, d.as(acmeAdmin).ok("GET", "/v1/me", ""), `"role":"admin"`, `"quota":{"sandboxes":5,"memory":"1g"}`)

	d.press("Edit " + acmeOwner)
	d.choose("role", "member")
	d.press("Save")
	d.sees("is the last owner", "first make another member an owner")
	d.expectsLog("409")
	d.press("Cancel")
	d.until(`!document.querySelector("dialog")`)
}

func setsTheCeiling(d dashboard) {
	d.press("Policy")
	d.choose("net", "list: only the allowed hosts")
	d.fill("allow", "docs.test\n\n GET api.test/open \n")
	d.press("Save policy")
	d.sees("The policy is saved")
	d.fill("sandboxes", "3")
	d.press("Save quota")
	d.sees("The default quota is saved")
	contains(d.t, d.as(acmeOwner).ok("GET", "/v1/orgs/acme", ""), `"policy":{"allow":["docs.test","GET api.test/open"],"net":"list"}`, `"quota":{"sandboxes":3}`)
}

func offersAMemberTheirOwn(d dashboard) {
	d.ok("POST", "/v1/sandboxes", `{"name": "the-operators"}`)
	d.signInAs(acmeLeaver)
	d.offers(".top nav a", "Sandboxes, Organisation")
	d.press("Open it")
	d.fill("code", "echo kept > notes; curl -s https://blocked.test/; echo $((6*7))")
	d.until(`document.querySelector(".editor select").value = "bash"`)
	d.press("Run")
	d.sees("42")
	d.press("Network")
	d.sees("blocked.test", "Only an owner can allow it")
	lacks(d.t, d.eval("document.body.innerText"), "Always allow", "Allow for this sandbox")
	d.press("Activity")
	d.sees("Previews")

	d.eval(`location.hash = "#/settings"`)
	d.offers(".sandbox strong", "personal")
	lacks(d.t, d.eval("document.body.innerText"), "Open it")

	d.press("Organisation")
	d.offers("main button", "Leave")
	d.offers(".tabs a", "Members, Policy, Keys, Models")
	d.press("Policy")
	d.sees("GET api.test/open", "3 sandboxes")
	d.offers("main :is(button, input)", "")
}

func makesAndRevokesKeys(d dashboard) {
	d.press("Keys")
	d.sees("No keys yet")
	d.fill("name", markup)
	d.choose("lifetime", "1 day")
	d.press("Make key")
	d.sees("Copy the token of "+markup, "· ends")
	d.hasNoMarkup()
	holder := *d.daemon
	holder.key = d.eval(`document.querySelector(".token").innerText`)
	contains(d.t, holder.ok("GET", "/v1/me", ""), acmeLeaver, `"scopes":["read","run"]`)
	d.press("Done")
	d.until(`!document.querySelector(".token")`)
	lacks(d.t, d.eval("document.body.outerHTML"), holder.key)

	d.press("Revoke " + markup)
	d.sees("Revoke " + markup + "?")
	d.hasNoMarkup()
	d.agree("Revoke")
	d.sees("No keys yet")
	status, _ := holder.request("GET", "/v1/me", "")
	equal(d.t, status, http.StatusUnauthorized)
}

func managesModels(d dashboard) {
	// No call through the relay could be yesterday's.
	db, err := database.Open(d.u.variable("HUTCHD_DATABASE"), d.u.home+"/.local/state/hutch/server")
	testkit.Check(d.t, err)
	defer db.Close()
	today, yesterday := time.Now().UTC().Format(time.DateOnly), time.Now().UTC().AddDate(0, 0, -1).Format(time.DateOnly)
	for _, row := range [][]any{{today, "openai", acmeLeaver}, {yesterday, "anthropic", acmeLeaver}, {today, "openai", acmeOwner}} {
		_, err := db.Exec(`INSERT INTO model_usage VALUES ((SELECT id FROM members WHERE email = $3), $1, $2, 2, 1500, 70, 900)`, row...)
		testkit.Check(d.t, err)
	}
	d.press("Models")
	d.offers("main button", "Day, Provider, Revoke")
	d.sees(today+"\t2\t1,500\t900\t70", yesterday)
	d.press("Revoke")
	d.agree("Revoke")

	d.signInAs(acmeAdmin)
	d.press("Organisation")
	d.press("Models")
	d.sees(acmeLeaver + "\t4\t3,000\t1,800\t140\n" + acmeOwner + "\t2\t")
	d.press("Provider")
	d.sees("openai\t4\t3,000", "anthropic\t2\t1,500")
	d.press("Add the key for OpenAI")
	d.fill("key", "not-for-the-page")
	d.fill("url", "http://llm.test")
	d.press("Store")
	d.sees("URL cannot be used", "write it like https://")
	d.expectsLog("400")
	d.fill("url", "https://llm.test/v1")
	d.agree("Store")
	d.sees("https://llm.test/v1 · stored")
	lacks(d.t, d.eval("document.body.outerHTML"), "not-for-the-page")
	d.press("Remove the key for OpenAI")
	d.agree("Remove")
	d.until(`!document.body.innerText.includes("llm.test")`)

	d.press("Revoke")
	d.offers("dialog option", "Choose…, "+acmeAdmin+", "+acmeLeaver)
	d.choose("member", acmeAdmin)
	d.agree("Revoke")
	d.press("Audit")
	d.sees("virtual-keys.revoke\t"+acmeLeaver, "virtual-keys.revoke\t"+acmeAdmin, "provider.remove")
}

func offboardsAndRestores(d dashboard) {
	d.press("Members")
	// An admin has no say over an owner.
	d.offers("main li button", "Edit "+acmeAdmin+", Leave, Edit "+acmeLeaver+", Offboard "+acmeLeaver)
	d.offers("[name=role] option", "member, admin")
	d.press("Offboard " + acmeLeaver)
	d.until(`!document.querySelector("dialog form").checkValidity()`) // until a successor is chosen
	d.choose("successor", acmeAdmin)
	d.sees(acmeAdmin+" gets a copy of each sandbox", "cannot be undone")
	d.agree("Offboard")
	d.sees("1 sandbox to " + acmeAdmin)
	d.offers(".steps .past", "End access, Freeze, Back up, Delete secrets, Hand over")
	d.press("Sandboxes")
	d.sees("cy-personal-")
	heirloom := d.eval(`document.querySelector(".sandbox strong").innerText`)
	equal(d.t, d.as(acmeAdmin).ok("GET", "/v1/sandboxes/"+heirloom+"/file?path=notes", ""), "kept\n")

	d.press("Organisation")
	d.press("Offboarding")
	d.press("Purge " + acmeLeaver)
	d.agree("Purge")
	d.sees("purged")
	d.offers("main li button", "Restore "+acmeLeaver)
	restore := func() {
		d.press("Restore " + acmeLeaver)
		d.choose("successor", acmeOwner)
		d.agree("Restore")
	}
	restore()
	d.sees("Restore of "+acmeLeaver, "1 sandbox to "+acmeOwner)

	manifests, _ := filepath.Glob(d.u.root + "/backups/*/manifest.json")
	equal(d.t, len(manifests), 1)
	testkit.Check(d.t, os.WriteFile(manifests[0], []byte("{}"), 0o600))
	restore()
	d.sees("held up", "checksum", "keeps trying")
	d.offers(".steps [aria-current]", "Hand over")
}

func turnsPages(d dashboard) {
	d.press("Audit")
	d.sees("member.offboard", "key.revoke", markup)
	d.hasNoMarkup()
	admin := d.as(acmeAdmin)
	for i := range 50 {
		admin.ok("POST", "/v1/orgs/acme/members", fmt.Sprintf(`{"email": "m%02d@acme.test"}`, i))
	}
	d.press("Refresh")
	d.sees("m49@acme.test", "m00@acme.test")
	d.press("Older")
	d.sees("org.make", "Page 2")
	lacks(d.t, d.eval("document.body.innerText"), "m00@acme.test", "Older")
	d.press("Newer")
	d.sees("m49@acme.test")

	d.press("Members")
	d.sees("1–50 of 53")
	d.press("Next")
	d.offers("main li .grow > :first-child", "m48@acme.test, m49@acme.test, "+acmeLeaver)
	d.fill("filter", "m0")
	d.do(chromedp.KeyEvent("7"))
	d.offers("main li strong", "m07@acme.test")
}

func losesARoleAndLeaves(d dashboard) {
	d.fill("filter", "bo")
	d.do(chromedp.KeyEvent("b"))
	d.press("Edit " + acmeAdmin)
	d.choose("role", "member")
	d.agree("Save")
	d.offers(".tabs a", "Members, Policy, Keys, Models")
	d.press("Leave")
	d.sees("Leave acme?", "Nobody gets the sandboxes now")
	d.offers("dialog select", "")
	d.agree("Leave")
	d.sees("You are signed out", "Sign in again")
	d.expectsLog("401")
}
