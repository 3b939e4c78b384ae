//go:build unix

package console

import (
	"strings"
	"syscall"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
)

// These flows check that what the console shows is true, and can be read.

func propertyFlow(r rig) {
	r.api("create", `{"destination":"typed"}`)
	r.open("typed")
	r.click("button", "Send a message")
	r.fill("dialog [name=body]", "tea")
	r.setProperty("price", "120.50")
	until[bool](r.browser, `() => document.querySelector('.property select').value === 'double'`)
	r.click("dialog button", "Add a property")
	r.setProperty("zip", "300")
	choose := func(kind string) {
		until[bool](r.browser, `kind => {
			const select = document.querySelector('.property:last-child select');
			select.value = kind;
			return select.dispatchEvent(new Event('change'));
		}`, kind)
	}
	choose("byte")
	r.click("dialog [type=submit]", "")
	r.see("dialog .problem", `property "zip": "300" is not a value of the type byte`)
	r.atBothWidths("send")
	choose("string")
	r.setProperty("zip", "10115")
	r.confirm("Sent")

	r.click(messageRows, "tea")
	r.see("dialog dd", "120.5double")
	r.see("dialog dd", "10115string")
	r.click("dialog button", "Close")
	consumer, err := r.session().NewConsumer(r.t.Context(), jms.Queue("typed"), jms.Selector("price > 120.25 AND zip = '10115'"))
	require.NoError(r.t, err)
	_, err = consumer.Receive(r.t.Context())
	require.NoError(r.t, err)
	r.remove("typed")
}

func jobFlow(r rig) {
	body := strings.Repeat("A long reminder. ", 30) + "The end."
	r.send(r.session(), jms.Queue("later"), body, jms.Delay(time.Hour))
	r.goTo("Scheduled")
	r.click(messageRows, "A long reminder")
	r.see("dialog pre", body)
	r.see("dialog dt", "Job id")
	r.atBothWidths("job")

	// The test takes the download in the browser's place.
	until[bool](r.browser, `() => Boolean(URL.createObjectURL = blob => {
		blob.text().then(text => window.downloaded = text);
		HTMLAnchorElement.prototype.click = () => {};
	})`)
	r.click("dialog button", "Download")
	require.Equal(r.t, body, until[string](r.browser, `() => window.downloaded`))
	r.click("dialog button", "Delete")
	r.confirm("Deleted 1 job")
}

func longNameFlow(r rig) {
	prefix := "com.example.shop." + strings.Repeat("fulfilment.", 12)
	r.fail(prefix+"north", "failed")
	r.fail(prefix+"south", "failed")
	for _, page := range []string{"Overview", "Queues", "Dead letters"} {
		r.goTo(page)
		r.see("td a", prefix+"north")
		r.atBothWidths("long-names-" + page)
		require.Empty(r.t, until[[]string](r.browser, `prefix => [...document.querySelectorAll('td a')].filter(a => {
			const text = document.createRange();
			text.selectNodeContents(a);
			return a.textContent.startsWith(prefix) && text.getBoundingClientRect().right > a.closest('td').getBoundingClientRect().right;
		}).map(a => a.textContent)`, prefix), "names that are cut on %s", page)
	}
	r.click("td button", "View")
	r.see("dialog button", "Retry")
	r.atBothWidths("message")
	r.click("dialog button", "Close")
	r.remove(prefix+"north", prefix+"south", deadLetters)
}

func frozenFlow(r rig) {
	r.goTo("Overview")
	r.see("td a", "orders")
	require.Contains(r.t, r.text(".tile"), "/s")
	require.NoError(r.t, syscall.Kill(r.broker.PID(), syscall.SIGSTOP))
	thaw := func() { require.NoError(r.t, syscall.Kill(r.broker.PID(), syscall.SIGCONT)) }
	defer thaw()
	r.see("#trouble", "The broker does not answer. What is shown is from")
	require.NotContains(r.t, r.text(".tile"), "/s")
	r.atBothWidths("frozen")
	r.do(chromedp.EmulateViewport(1400, 400))
	until[bool](r.browser, `() => {
		scrollTo(0, 1e4);
		return scrollY > 100 && document.elementFromPoint(700, 10).id === 'trouble';
	}`)
	r.do(chromedp.EmulateViewport(1400, 900))
	thaw()
	r.count("#trouble:not([hidden]), .stale", 0)
	require.Contains(r.t, r.text(".tile"), "/s")
}
