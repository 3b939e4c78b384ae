package conformance

import (
	"errors"
	"strings"

	"github.com/petrel/petrel/jms"
)

var limitCases = []testCase{
	{"AMessageOverTheFrameLimitArrivesUnreadableAndTheRestFollow", 0, func(f *fixture) {
		consumer := f.limitedConsumer()
		for _, size := range []int{20_000, 3 << 20} {
			f.send(f.destination(), strings.Repeat("x", size), "after")
			large := f.receive(consumer)
			_, err := large.Body.Text()
			f.ErrorIs(err, jms.ErrTooLarge)
			f.ErrorContains(err, "maxFrameSize")
			f.NoError(large.Acknowledge())
			f.NoError(f.expect(consumer, "after")[0].Acknowledge())
		}
	}},
	{"AMessageOverTheFrameLimitIsDeadLetteredWhole", deadLettering, func(f *fixture) {
		consumer := f.limitedConsumer()
		text := strings.Repeat("x", 300_000)
		m := f.marked(text)
		m.Properties["long"] = text[:9000]
		f.sendMessage(f.queue(), m)
		f.NoError(f.receive(consumer).DeadLetter(errors.New("too large")))
		f.expect(f.deadLetters(), text)
	}},
}

// limitedConsumer has a connection of its own, whose frames may have 8 KiB.
func (f *fixture) limitedConsumer() *jms.Consumer {
	f.Helper()
	separator := "?"
	if strings.Contains(f.target.URL, "?") {
		separator = "&"
	}
	conn := f.connectTo(f.target.URL + separator + "wireFormat.maxFrameSize=8192")
	return f.consumerIn(f.session(conn, jms.IndividualAcknowledge), f.destination())
}
