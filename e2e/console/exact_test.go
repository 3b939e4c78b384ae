//go:build unix

package console

import (
	"fmt"
	"slices"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/jms"
)

// These flows check that an action takes exactly what was shown. Each removes its queues.

const deadLetters = "ActiveMQ.DLQ"

func (r rig) remove(queues ...string) {
	r.t.Helper()
	for _, queue := range queues {
		r.api("remove", fmt.Sprintf(`{"destination":%q}`, queue))
	}
}

func codesFlow(r rig) {
	r.goTo("Dead letters")
	r.see(".empty", "No dead letters")
	others := []string{"order 3: HTTP 400", "order 4: HTTP 401", "insert failed (SQLSTATE 23505)", "insert failed (SQLSTATE 40001)"}
	r.fail("charges", append([]string{"order 1: HTTP 503", "order 2: HTTP 503"}, others...)...)
	r.count("tbody tr", 5) // with no click on anything
	r.atBothWidths("dead-letters")
	r.click("tbody tr:first-child button", "Delete")
	r.see("dialog", "Delete 2 messages from charges with the cause “order #: HTTP 503”?")
	r.confirm("Deleted 2 messages")
	require.Equal(r.t, others, r.bodies(deadLetters))
	r.remove("charges", deadLetters)
}

func countedFlow(r rig) {
	r.fail("charges", "timeout", "timeout")
	r.goTo("Queues")
	r.goTo("Dead letters")
	r.click("td button", "Delete")
	r.see("dialog", "Delete 2 messages")
	r.fail("charges", slices.Repeat([]string{"timeout"}, 20)...)
	r.confirm("Deleted 2 messages")
	require.Len(r.t, r.bodies(deadLetters), 20)

	r.open(deadLetters)
	r.click("button", "Purge")
	r.see("dialog", "Delete 20 messages")
	r.fail("charges", "late")
	r.confirm("Deleted 20 messages")
	r.see(".tile", "Messages1")

	r.click("button", "Remove")
	r.see("dialog", "with its 1 message")
	r.fail("charges", "later")
	r.click("dialog [type=submit]", "")
	r.see("dialog .problem", "nothing was deleted")
	r.click("dialog button", "Cancel")
	require.Equal(r.t, []string{"late", "later"}, r.bodies(deadLetters))
	r.remove("charges", deadLetters)
}

func selectorFlow(r rig) {
	for _, region := range []string{"EU", "EU", "US", "UK"} {
		r.api("send", fmt.Sprintf(`{"destination":"regions","body":%[1]q,"properties":{"region":%[1]q}}`, region))
	}
	r.open("regions")
	r.fill("[name=search]", "nowhere")
	r.see(".empty", "Nothing matches")
	r.fill("[name=search]", "")
	r.count(messageRows, 4)

	r.fill("[name=selector]", "region = 'EU'")
	r.see("main .row", "All that match")
	r.count(messageRows, 2)
	r.atBothWidths("queue")
	require.Zero(r.t, until[[]int](r.browser, `() => {
		document.querySelector('[name=selector]').select();
		document.execCommand('insertText', false, "region = 'US'");
		return [document.querySelectorAll('.card .row button').length];
	}`)[0], "the old selector's buttons go with the first key")
	r.click("main button", "Delete")
	r.see("dialog", "Delete 1 message matching region = 'US'?")
	r.confirm("Deleted 1 message")

	r.fill("[name=selector]", "region = 'UK'")
	r.click("main button", "Move")
	r.see("dialog", "Move 1 message matching region = 'UK'?")
	r.api("create", `{"destination":"abroad"}`)
	r.fill("dialog [name=to]", "abroad")
	r.confirm("Moved 1 message")
	require.Equal(r.t, []string{"EU", "EU"}, r.bodies("regions"))
	r.remove("regions", "abroad")
}

func doubleClickFlow(r rig) {
	r.fail("charges", "first", "first", "second")
	r.goTo("Dead letters")
	r.count("tbody tr", 2)
	r.doubleClick("tbody tr:first-child button", "Retry")
	r.see("dialog", "Retry 2 messages")
	r.count("dialog", 1)
	require.Empty(r.t, r.bodies("charges"))
	r.confirm("Sent 2 messages back")

	// The second half of a slow double click, on the row that has moved up.
	r.count("tbody tr", 1)
	x, y := r.place("td button", "Retry")
	r.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	require.NotContains(r.t, r.text("body"), "Retry messages")
	require.Equal(r.t, []string{"second"}, r.bodies(deadLetters))
	r.remove("charges", deadLetters)
}

func typoFlow(r rig) {
	r.send(r.session(), jms.Queue("inbox"), "letter")
	r.open("inbox")
	r.click(messageRows, "letter")
	r.click("dialog button", "Move")
	r.see("dialog", "Move 1 message")
	r.fill("dialog [name=to]", "archvie")
	r.click("dialog [type=submit]", "")
	r.see("dialog .problem", `there is no queue "archvie"`)
	require.Equal(r.t, []string{"letter"}, r.bodies("inbox"))
	r.atBothWidths("move")

	r.click("dialog [name=create]", "")
	r.fill("dialog [name=to]", "outbox")
	r.click("dialog [type=submit]", "")
	r.see("dialog .problem", `there is no queue "outbox"`) // the tick was for the other name
	r.click("dialog [name=create]", "")
	r.confirm("Moved 1 message to outbox")
	r.goTo("Queues")
	r.see("td", "outbox")
	require.NotContains(r.t, r.text("main"), "archvie")
	r.remove("inbox", "outbox")
}

func topicFlow(r rig) {
	session := r.session(jms.ClientID("desk"))
	_, err := session.NewConsumer(r.t.Context(), jms.Topic("rates,quotes"), jms.Durable("both"))
	require.NoError(r.t, err)
	require.NoError(r.t, session.Connection().Close())
	r.api("send", `{"destination":"topic://quotes"}`)
	r.goTo("Topics")
	r.click("td a", "rates")
	r.click("button", "Remove")
	r.see("dialog", "Remove rates with its 1 durable subscription and 1 message")
	r.confirm("Removed rates")

	session = r.session(jms.ClientID("desk"))
	_, err = session.NewConsumer(r.t.Context(), jms.Topic("quotes"), jms.Durable("one"))
	require.NoError(r.t, err)
	require.NoError(r.t, session.Connection().Close())
	r.api("send", `{"destination":"topic://quotes"}`)
	r.goTo("Subscriptions")
	r.click("td button", "Delete")
	r.see("dialog", "Delete one of desk with its 1 message")
	r.confirm("Deleted one")
	r.remove("topic://quotes")
}
