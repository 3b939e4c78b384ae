package outbox

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/internal/backoff"
	"github.com/petrel/petrel/jms"
)

// maxUnexplainedFailures is how often a row is tried when the broker's error is
// of no known kind. That takes over a second, by when a broker that was only
// stopping has usually closed the connection.
const maxUnexplainedFailures = 9

// shipment sends one batch's rows for one destination. It has a producer to
// itself, so a destination that is full holds up no other.
type shipment struct {
	box      *Outbox
	producer *producer
	rows     []*row
	size     int
	done     chan struct{}

	mu      sync.Mutex
	sent    []int64
	refused []refusedRow
	ended   bool
}

// attempt is a row that the broker has yet to take.
type attempt struct {
	*outgoing
	unexplainedFailures int
	final               bool
}

// run sends in rounds until each row is confirmed or refused, or ctx ends.
func (s *shipment) run(ctx context.Context) {
	defer close(s.done)
	defer s.note(func() { s.ended = true })
	var pending []*attempt
	for _, row := range s.rows {
		if out, err := row.decode(); err != nil {
			s.note(func() { s.refused = append(s.refused, refusedRow{row, err}) })
		} else {
			pending = append(pending, &attempt{outgoing: out})
		}
	}
	for failures := 0; len(pending) > 0 && ctx.Err() == nil; {
		err := s.sendRound(ctx, nextRound(pending))
		pending = slices.DeleteFunc(pending, func(a *attempt) bool { return a.final })
		if err == nil {
			failures = 0
			continue
		}
		failures++
		pause := pauses.Delay(failures)
		if pause >= reportedPause && ctx.Err() == nil {
			s.box.log.Warn("the relay is waiting for the broker", "destination", s.rows[0].destination, "error", err, "retryIn", pause)
		}
		backoff.Sleep(ctx, pause)
	}
}

// nextRound returns the rows with no group, and the first of each group. If two
// of a group were under way at once, the first could fail and the second arrive.
func nextRound(pending []*attempt) (round []*attempt) {
	taken := map[string]bool{}
	for _, a := range pending {
		if group := a.content.GroupID; group == "" || !taken[group] {
			taken[group] = true
			round = append(round, a)
		}
	}
	return round
}

// sendRound sends without waiting between rows. Its error means that some must be tried again.
func (s *shipment) sendRound(ctx context.Context, round []*attempt) (failure error) {
	p, err := s.producer.get(ctx)
	if err != nil {
		return err
	}
	type answer struct {
		to  *attempt
		err error
	}
	answers, now := make(chan answer, len(round)), s.box.now()
	for _, a := range round {
		done := func(_ jms.SendResult, err error) { answers <- answer{a, err} }
		if err := p.SendAsyncTo(ctx, a.to, a.content, done, a.options(now)...); err != nil {
			answers <- answer{a, err}
		}
	}
	slow := time.NewTicker(statementTimeout)
	defer slow.Stop()
	for left := len(round); left > 0; {
		select {
		case answer := <-answers:
			left--
			if !s.takeAnswer(answer.to, answer.err) {
				failure = answer.err
			}
		case <-slow.C:
			s.box.log.Warn("the broker has yet to confirm the relay's sends", "destination", round[0].destination, "count", left)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return failure
}

// takeAnswer reports whether the answer to a send is final.
func (s *shipment) takeAnswer(a *attempt, err error) bool {
	switch {
	case err == nil:
		s.note(func() { s.sent = append(s.sent, a.seq) })
	case a.to.IsTemporary() && errors.Is(err, jms.ErrInvalidDestination):
		// Whoever asked has gone, and no operator could bring them back.
		s.box.log.Warn("dropped a message, because its temporary destination is gone", "id", a.id, "destination", a.destination)
		s.note(func() { s.sent = append(s.sent, a.seq) })
	case a.refusedBy(err):
		s.note(func() { s.refused = append(s.refused, refusedRow{a.row, err}) })
	default:
		return false
	}
	a.final = true
	return true
}

// refusedBy reports whether err is the message's own trouble, and not an outage.
func (a *attempt) refusedBy(err error) bool {
	is := func(kind error) bool { return errors.Is(err, kind) }
	if slices.ContainsFunc([]error{jms.ErrOutcomeUnknown, jms.ErrConnectionLost, jms.ErrUnreachable, jms.ErrLoginRefused, jms.ErrBrokerFull}, is) {
		return false
	}
	if slices.ContainsFunc([]error{jms.ErrForbidden, jms.ErrTooLarge, jms.ErrInvalidMessage, jms.ErrInvalidDestination, jms.ErrInvalidOption, jms.ErrUnsupported}, is) {
		return true
	}
	if _, fromBroker := errors.AsType[*jms.BrokerError](err); fromBroker {
		a.unexplainedFailures++
	}
	return a.unexplainedFailures == maxUnexplainedFailures
}

func (s *shipment) note(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// outcomes returns those that are new since the last call.
func (s *shipment) outcomes() (sent []int64, refused []refusedRow, ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sent, refused, s.sent, s.refused = s.sent, s.refused, nil, nil
	return sent, refused, s.ended
}

// producer is opened at its first use, by the shipment that has it.
type producer struct {
	conn    *jms.Connection
	session *jms.Session
	opened  *jms.Producer
}

func (p *producer) get(ctx context.Context) (_ *jms.Producer, err error) {
	if p.session == nil {
		p.session, err = p.conn.NewSession(jms.AutoAcknowledge)
		if err != nil {
			return nil, err
		}
	}
	if p.opened == nil {
		p.opened, err = p.session.NewProducer(ctx, jms.Destination{})
	}
	return p.opened, err
}

func (p *producer) close() {
	if p.session != nil {
		_ = p.session.Close() // a row that was not confirmed is still in the table
	}
}
