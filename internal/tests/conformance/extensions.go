package conformance

import (
	"strings"
	"time"

	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/jms/driver"
)

// These cases speak to the driver itself, since the order of its events is part of the contract.
var extensionCases = []testCase{
	{"AKeptRetryOutlivesItsConsumer", jms.Queues, func(f *fixture) {
		f.send(f.queue(), "a", "b")
		first := f.probe(driver.ConsumerSpec{})
		a := first.expect("a", "b")[0]
		f.Zero(a.Failures)
		f.NoError(first.Retry(a.Tag, driver.Retry{Failures: 2, Delay: time.Hour}, first))
		f.NoError(first.receipt())
		f.NoError(first.Close(f.ctx, a.Tag))

		again := f.probe(driver.ConsumerSpec{}).expect("a", "b")
		f.Equal([]int{2, 0}, []int{again[0].Failures, again[1].Failures})
		f.InDelta(time.Hour, again[0].Wait, float64(patience))
		f.Equal([]int{1, 0}, []int{again[0].Redeliveries, again[1].Redeliveries}, "nobody saw the second")
	}},
	{"ARetryAloneHoldsUpNoOther", jms.Groups, func(f *fixture) {
		f.sendInGroups("g1", "g2")
		p := f.probe(driver.ConsumerSpec{Prefetch: 1})
		f.NoError(p.Retry(p.expect("g1")[0].Tag, driver.Retry{Failures: 1, Delay: time.Hour, Mode: driver.RetryAlone}, nil))
		p.ack(driver.Consumed, p.expect("g2")...)
		f.send(f.queue(), "end")
		p.expect("end")
	}},
	{"ARetryTakesItsGroupBackAndComesAfterItsReceipt", jms.Groups, func(f *fixture) {
		f.sendInGroups("g1", "h1", "g2", "h2")
		p := f.probe(driver.ConsumerSpec{Prefetch: 4})
		got := p.expect("g1", "h1", "g2", "h2")
		for failures := 1; failures <= 5; failures++ { // more than the prefetch, so that lost credit shows
			f.NoError(p.Retry(got[0].Tag, driver.Retry{Failures: failures, Mode: driver.RetryWithGroup}, p))
			f.NoError(p.receipt())
			p.ack(driver.Withdrawn, got[2])
			again := p.expect("g1", "g2")
			f.Equal([]int{failures, 0}, []int{again[0].Failures, again[1].Failures})
			got[0], got[2] = again[0], again[1]
		}
		p.ack(driver.Consumed, got[1], got[3], got[0], got[2])
		f.NoError(p.Close(f.ctx, nil))
		f.expectLeft(f.queue())
	}},
	{"ARetryOfASettledMessageIsRefused", jms.Queues, func(f *fixture) {
		f.send(f.queue(), "a")
		p := f.probe(driver.ConsumerSpec{})
		a := p.expect("a")[0]
		p.ack(driver.Consumed, a)
		f.NoError(p.Retry(a.Tag, driver.Retry{Failures: 1}, p))
		f.Error(p.receipt())
	}},
	{"ADeadLetterGoesToTheNamedQueueAndIsReplayedFromIt", jms.DeadLetters, func(f *fixture) {
		failed := jms.Queue(f.name + ".failed")
		f.send(f.queue(), "a")
		f.send(failed, "with no origin")
		p, letters := f.probe(driver.ConsumerSpec{}), f.probe(driver.ConsumerSpec{Destination: driver.Destination{Kind: driver.Queue, Name: f.name + ".failed"}})
		stray, a := letters.expect("with no origin")[0], p.expect("a")[0]
		f.NoError(p.Ack(driver.Ack{Kind: driver.Poison, Tags: []driver.Tag{a.Tag}, Cause: "it is bad", DeadLetterQueue: f.name + ".failed"}))
		letter := letters.expect("a")[0]
		f.Contains(letter.Properties["dlqDeliveryFailureCause"], "it is bad")

		f.NoError(letters.Replay(stray.Tag, letters))
		f.NoError(letters.Replay(letter.Tag, letters))
		f.Error(letters.receipt())
		f.NoError(letters.receipt())
		f.Equal(a.ID, p.expect("a")[0].ID)
		f.NoError(letters.Close(f.ctx, nil))
		f.expectLeft(failed, "with no origin")
	}},
	{"AWindowInBytesBoundsWhatIsUnsettled", jms.Queues, func(f *fixture) {
		text := strings.Repeat("x", 100_000)
		f.send(f.queue(), text, text, text, text)
		p := f.probe(driver.ConsumerSpec{WindowBytes: 1})
		first := p.expect(text)
		p.expectNothing()
		p.ack(driver.Consumed, first...)
		p.expect(text)
		p.expectNothing()
		f.NoError(p.SetWindowBytes(150_000))
		p.expect(text)
		p.expectNothing()
		f.NoError(p.SetWindowBytes(0))
		p.expect(text)
	}},
}

// sendInGroups takes a text's first letter for its group.
func (f *fixture) sendInGroups(texts ...string) {
	f.Helper()
	for _, text := range texts {
		f.sendMessage(f.queue(), &jms.Message{Body: jms.Text(text), GroupID: text[:1]})
	}
}
