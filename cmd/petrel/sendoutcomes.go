package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/petrel/petrel/jms"
)

// fate is what became of a message, in the words of the report.
type fate string

const (
	confirmed fate = "Confirmed"
	refused   fate = "Did not arrive"
	inDoubt   fate = "In doubt (may or may not have arrived)"
)

// stretch is messages in a row that had the same fate.
type stretch struct {
	fate        fate
	first, last int
}

// sendOutcomes follows the messages of one send by their numbers. Their answers come in order.
type sendOutcomes struct {
	// sending is held during each send.
	sending sync.Mutex

	mu         sync.Mutex
	unanswered []int
	stretches  []stretch
	// silence, if there is a timeout, runs while an answer is due.
	silence *time.Timer
	timeout time.Duration
}

func newSendOutcomes(timeout time.Duration, giveUp func(error)) *sendOutcomes {
	o := &sendOutcomes{timeout: timeout}
	if timeout > 0 {
		o.silence = time.AfterFunc(time.Hour, func() { giveUp(fmt.Errorf("the broker has not answered for %v", timeout)) })
		o.silence.Stop()
	}
	return o
}

// send calls start unless ctx has ended. If that succeeds, answer must be called later.
func (o *sendOutcomes) send(ctx context.Context, number int, start func() error) error {
	o.sending.Lock()
	defer o.sending.Unlock()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	o.mu.Lock()
	o.unanswered = append(o.unanswered, number)
	if len(o.unanswered) == 1 {
		o.restartSilenceLocked()
	}
	o.mu.Unlock()

	err := start()
	if err != nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.unanswered = o.unanswered[:len(o.unanswered)-1]
		o.restartSilenceLocked()
	}
	return err
}

// awaitLastSend returns once a send that is under way has been counted or taken back.
func (o *sendOutcomes) awaitLastSend() {
	o.sending.Lock()
	defer o.sending.Unlock()
}

func (o *sendOutcomes) answer(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case len(o.unanswered) == 0: // it is later than the report
	case err == nil:
		o.settleLocked(confirmed)
	case errors.Is(err, jms.ErrOutcomeUnknown):
		o.settleLocked(inDoubt)
	default:
		o.settleLocked(refused)
	}
	o.restartSilenceLocked()
}

func (o *sendOutcomes) settleLocked(f fate) {
	number := o.unanswered[0]
	o.unanswered = o.unanswered[1:]
	if n := len(o.stretches); n > 0 && o.stretches[n-1].fate == f {
		o.stretches[n-1].last = number
	} else {
		o.stretches = append(o.stretches, stretch{f, number, number})
	}
}

func (o *sendOutcomes) restartSilenceLocked() {
	switch {
	case o.silence == nil:
	case len(o.unanswered) > 0:
		o.silence.Reset(o.timeout)
	default:
		o.silence.Stop()
	}
}

// report says what a user needs in order to send the rest: each number is a line's, or else counts the messages from 1.
func (o *sendOutcomes) report(out io.Writer, byLine bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.unanswered) > 0 {
		o.settleLocked(inDoubt)
	}
	if o.stretches == nil {
		fmt.Fprintln(out, "Nothing was sent.")
		return
	}
	noun := "message"
	if byLine {
		noun = "line"
	}
	ranges := map[fate][]string{}
	for _, s := range o.stretches {
		text := strconv.Itoa(s.first)
		if s.last > s.first {
			text += "-" + strconv.Itoa(s.last)
		}
		ranges[s.fate] = append(ranges[s.fate], text)
	}
	for _, f := range []fate{confirmed, refused, inDoubt} {
		if list := strings.Join(ranges[f], ", "); strings.ContainsAny(list, ",-") {
			fmt.Fprintf(out, "%s: %ss %s.\n", f, noun, list)
		} else if list != "" {
			fmt.Fprintf(out, "%s: %s %s.\n", f, noun, list)
		}
	}
	fmt.Fprintf(out, "Nothing after %s %d was sent.\n", noun, o.stretches[len(o.stretches)-1].last)
}
