//go:build linux

package e2e

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/dom"
	"github.com/chromedp/chromedp"

	"github.com/hutch/hutch/internal/testkit"
)

// browser is one tab of a Chromium that ends with the test.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu sync.Mutex
	// logged has what has come to the console, which is also where a broken policy is told.
	logged []string
}

func newBrowser(t *testing.T) *browser {
	home := testkit.TempDir(t)
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(testkit.Require(t, "chromium", "install chromium, or run .ci/install")), chromedp.UserDataDir(home + "/profile"), chromedp.Env("HOME=" + home),
		chromedp.WindowSize(1200, 900), chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.StartTimeout(time.Minute),
	}
	for _, flag := range strings.Fields("headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync disable-dev-shm-usage") {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	b := &browser{t: t}
	b.ctx, _ = chromedp.NewContext(ctx)
	t.Cleanup(func() { _ = chromedp.Cancel(b.ctx) })
	b.do(chromedp.Navigate("about:blank"))
	// chromedp would fetch each new document, and waits for ever for one that is replaced at once, as a sign-in's is.
	_, err := chromedp.Call(b.ctx, dom.Disable, cdp.Empty{})
	testkit.Check(t, err)
	messages := chromedp.Console(b.ctx)
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			if message.Type == chromedp.ConsoleDebug {
				continue // Chromium's own advice
			}
			b.mu.Lock()
			b.logged = append(b.logged, message.String()+" "+message.URL)
			b.mu.Unlock()
		}
	}()
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	testkit.Check(b.t, chromedp.Do(b.ctx, steps...))
}

// eval returns what an expression comes to, or what it throws, as text.
func (b *browser) eval(expression string) string {
	ctx, cancel := context.WithTimeout(b.ctx, 15*time.Second) // a page that is left may never answer
	defer cancel()
	text, err := chromedp.Run(ctx, chromedp.Evaluate[string]("(async () => String(await ("+expression+")))()", chromedp.EvalAwaitPromise))
	if err != nil {
		return err.Error()
	}
	return text
}

func (b *browser) until(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(testkit.Patience); b.eval("!!("+condition+")") != "true"; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("never true: %s\nThe page says:\n%s\nThe console:\n%s", condition, b.eval("document.body.innerText"), b.console())
		}
	}
}

func (b *browser) sees(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.until(fmt.Sprintf("document.body.innerText.includes(%q)", text))
	}
}

// press uses the keyboard on the first button or link with a label, in the dialog if one is open.
func (b *browser) press(label string) {
	b.t.Helper()
	b.until(fmt.Sprintf(`(c => c && (c.focus(), c === document.activeElement))([...(document.querySelector("dialog") ?? document).querySelectorAll("button:not([aria-busy]), a")].
		find(c => (c.ariaLabel ?? c.innerText.split("\n")[0]) === %q))`, label))
	b.do(chromedp.KeyEvent("\r"))
}

// confirm presses a button, and then the one of the same label in its dialog.
func (b *browser) confirm(label string) {
	b.t.Helper()
	b.press(label)
	b.until(`document.querySelector("dialog")`)
	b.press(label)
}

func (b *browser) fill(name, value string) {
	b.t.Helper()
	b.until(fmt.Sprintf(`(c => c && (c.focus(), c.value = %q, true))(document.querySelector("[name=%s]"))`, value, name))
}

// console returns what has been logged since it was last called.
func (b *browser) console() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer func() { b.logged = nil }()
	return strings.Join(b.logged, "\n")
}

// expectsLog waits for a message, and takes it as the only one so far.
func (b *browser) expectsLog(part string) {
	b.t.Helper()
	var logged string
	testkit.Eventually(b.t, "the console says "+part, func() bool {
		logged = strings.TrimSpace(logged + "\n" + b.console())
		return logged != ""
	})
	for line := range strings.Lines(logged) {
		contains(b.t, line, part)
	}
}
