//go:build unix

package console

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/e2e/peer"
)

const patience = 90 * time.Second

// browser is one tab. Its complaints are the page's exceptions and violations of its policy.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu         sync.Mutex
	complaints []string
}

func startBrowser(t *testing.T) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(peer.Program(t, "chromium")), chromedp.WindowSize(1400, 1400),
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b, messages := &browser{t: t, ctx: ctx}, chromedp.Console(ctx)
	go func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Source == "security" {
				b.mu.Lock()
				b.complaints = append(b.complaints, m.String())
				b.mu.Unlock()
			}
		}
	}()
	return b
}

func (b *browser) requireNoComplaints() {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	require.Empty(b.t, b.complaints)
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	require.NoError(b.t, chromedp.Do(ctx, steps...))
}

// until evaluates a JavaScript function until it returns something other than null or false.
func until[T any](b *browser, function string, args ...any) T {
	b.t.Helper()
	encoded, err := json.Marshal(args)
	require.NoError(b.t, err)
	call := fmt.Sprintf(`(found => found ? [found] : [])((%s)(...%s ?? []))`, function, encoded)
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		var found []T
		found, err = chromedp.Run(b.ctx, chromedp.Evaluate[[]T](call))
		if len(found) == 1 {
			return found[0]
		}
	}
	page, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.body.innerText`))
	b.requireNoComplaints()
	b.t.Fatalf("%s did not come true (%v), on this page:\n%s", encoded, err, page)
	panic("unreachable")
}

const find = `[...document.querySelectorAll(css)].find(e => e.textContent.includes(text))`

func (b *browser) see(css, text string) {
	b.t.Helper()
	until[bool](b, `(css, text) => Boolean(`+find+`)`, css, text)
}

func (b *browser) count(css string, n int) {
	b.t.Helper()
	until[bool](b, `(css, n) => document.querySelectorAll(css).length === n`, css, n)
}

// place returns a point of an element, once that is enabled and the topmost there.
func (b *browser) place(css, text string) (x, y float64) {
	b.t.Helper()
	at := until[[]float64](b, `(css, text) => {
		const e = `+find+`;
		if (!e) return null;
		e.scrollIntoView({block: 'nearest'});
		const box = e.getClientRects()[0], at = box && [box.left + 6, box.top + box.height / 2];
		return at && e.contains(document.elementFromPoint(...at)) && at;
	}`, css, text)
	return at[0], at[1]
}

func (b *browser) click(css, text string) {
	b.t.Helper()
	b.do(chromedp.MouseClickXY(b.place(css, text)))
}

func (b *browser) doubleClick(css, text string) {
	b.t.Helper()
	x, y := b.place(css, text)
	b.do(chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
}

// text returns what the first such element shows now, which leaves out what is hidden.
func (b *browser) text(css string) string {
	b.t.Helper()
	return until[[]string](b, `css => { const e = document.querySelector(css); return e && [e.innerText] }`, css)[0]
}

// atBothWidths checks that neither the page nor its dialog scrolls sideways, on a phone or on a desktop,
// and that a phone has the whole menu and every cell in sight.
// If PETREL_SCREENSHOTS names a directory, it leaves a picture of each there.
func (b *browser) atBothWidths(name string) {
	b.t.Helper()
	for _, size := range [][2]int64{{360, 740}, {1400, 900}} {
		b.do(chromedp.EmulateViewport(size[0], size[1]))
		until[bool](b, `width => innerWidth === width`, size[0])
		if dir := os.Getenv("PETREL_SCREENSHOTS"); dir != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
			require.NoError(b.t, err)
			require.NoError(b.t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d.png", name, size[0])), picture, 0o644))
		}
		require.Empty(b.t, until[[]string](b, `() => [
			...[...document.querySelectorAll('html, dialog')].filter(e => e.scrollWidth > e.clientWidth),
			...[...document.querySelectorAll('nav a, td, td button')].filter(e => innerWidth < 600 && e.getBoundingClientRect().right > innerWidth),
			...[...document.querySelectorAll('dialog :is(button, input, select)')].filter(e => {
				const box = e.getBoundingClientRect(), frame = e.closest('dialog').getBoundingClientRect();
				return box.left < Math.max(frame.left, 0) || box.right > Math.min(frame.right, innerWidth);
			}),
		].map(e => e.outerHTML.slice(0, 80))`), "%s at a width of %d", name, size[0])
	}
}

func (b *browser) fill(css, text string) {
	b.t.Helper()
	until[bool](b, `css => { const e = document.querySelector(css); e?.focus(); e?.select(); return Boolean(e) }`, css)
	b.do(chromedp.KeyEvent(kb.Backspace))
	until[bool](b, `text => !text || document.execCommand('insertText', false, text)`, text)
}

func (b *browser) enter(css, text string) {
	b.t.Helper()
	b.fill(css, text)
	b.do(chromedp.KeyEvent(kb.Enter))
}

// confirm submits the dialog, and waits for the outcome.
func (b *browser) confirm(outcome string) {
	b.t.Helper()
	b.click("dialog [type=submit]", "")
	b.see("#toasts p", outcome)
	b.count("dialog", 0)
	until[bool](b, `() => !document.querySelector('#toasts').replaceChildren()`) // or it could pass for the next outcome
}
