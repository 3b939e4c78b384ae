package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// maxHeaderBytes bounds each text header, so that every protocol can pass it on.
const maxHeaderBytes = 32767

// Send is a request to accept a message.
type Send struct {
	Message *message.Message
	// Tx, if set, holds the message back until it commits.
	Tx    *Tx
	Token Token
	// Values are stored in the same batch as the message; nil Data deletes. Not with Tx.
	// If such a send is still parked when its connection ends, it is given up.
	Values []store.Value
	// Will lets the send through although the connection has ended.
	Will bool
}

// SendsPerLock bounds how long one call of Send keeps the lock from others.
const SendsPerLock = 64

// Send accepts each message in turn and answers with a Receipt, which for a stored
// message follows its sync. A send that has no room is parked, and the call goes on. It
// blocks only while the store catches up, or when parked sends fill the memory.
// A send without a Token that fails dooms its transaction.
func (conn *Conn) Send(sends ...Send) {
	c := conn.core
	var refusals [SendsPerLock]error
	for len(sends) > 0 {
		now := sends[:min(len(sends), SendsPerLock)]
		sends = sends[len(now):]
		for i := range now {
			if refusals[i] = c.admit(now[i].Message, conn.who); refusals[i] == nil {
				refusals[i] = checkValues(now[i].Values)
			}
		}
		conn.sendAdmitted(now, refusals[:])
	}
}

// sendAdmitted takes the lock.
func (conn *Conn) sendAdmitted(sends []Send, refusals []error) {
	conn.core.lock()
	defer conn.core.dispatchAndUnlock()
	for i := range sends {
		conn.send(&sends[i], refusals[i])
	}
}

// send answers with err instead, if admit has given one.
func (conn *Conn) send(s *Send, err error) {
	c := conn.core
	if conn.waitForRoom() != nil || !conn.open && (!s.Will || conn.login.ID == "") {
		return
	}
	s.Message.Arrival = c.now()
	switch {
	case err != nil:
	case s.Tx != nil:
		if err = s.Tx.send(conn, s.Message); err == nil {
			conn.receipt(s.Token, nil, false)
		}
	case len(conn.lines) > 0 && conn.lines[conn.lineKey(s.Message)] != nil && !c.isService(s.Message.Destination):
		err = errHeld
	default:
		err = conn.trySend(s)
	}
	if s.Tx == nil && mustPark(err) {
		conn.park(conn.lineKey(s.Message), parkedRequest{send: *s, weight: s.Message.Weight()})
	} else if err != nil {
		if s.Tx != nil && s.Token.isZero() {
			s.Tx.doom(err)
		}
		conn.receipt(s.Token, err, false)
	}
}

// admit checks a message and applies the broker-wide changes, without the lock.
func (c *Core) admit(m *message.Message, who Identity) error {
	if len(m.Properties) > c.limits.PropertyBytes {
		return fmt.Errorf("%w: the properties take %d bytes, and may take %d", ErrLimit, len(m.Properties), c.limits.PropertyBytes)
	}
	if len(m.Properties) > 0 {
		if err := primitive.CheckMap(m.Properties); err != nil {
			return fmt.Errorf("%w: its properties do not decode: %w", ErrMessage, err)
		}
	}
	if len(m.ID.Producer.Connection) > maxIdentifier {
		return fmt.Errorf("%w: its producer id is longer than %d bytes", ErrLimit, maxIdentifier)
	}
	longest := max(len(m.CorrelationID), len(m.Type), len(m.GroupID), len(m.UserID), len(m.ID.Text), len(m.ReplyTo.Name), len(m.OriginalDestination.Name), len(m.Destination.Name))
	if longest > maxHeaderBytes {
		return fmt.Errorf("%w: a header has %d bytes, and may have %d", ErrLimit, longest, maxHeaderBytes)
	}
	// An operator's retry sends a dead letter to its origin, so a sender may claim only one that it could write to.
	if origin := m.OriginalDestination; !origin.IsZero() && slices.ContainsFunc(origin.Parts(), func(a address.Address) bool { return !may(who, Write, a) }) {
		m.OriginalDestination = address.Address{}
	}
	m.Priority = min(m.Priority, store.Bands-1)
	if m.NativeFormat == message.FormatAdvisory {
		m.NativeFormat, m.Native = message.FormatNone, nil
	}
	if c.cfg.StampUser {
		m.UserID = nameOf(who)
	}
	if c.cfg.ForcePersistent != nil {
		m.Persistent = *c.cfg.ForcePersistent
	}
	if c.cfg.Restamp != nil {
		restamp(m, c.cfg.Restamp, c.Now())
	}
	if c.cfg.NoScheduler || !m.Mentions(scheduledPrefix) {
		return nil
	}
	var err error
	m.Job, err = parseJob(m, c.limits.ScheduleRepeats)
	return err
}

func restamp(m *message.Message, rule *policy.Restamp, now time.Time) {
	life := rule.DefaultTimeToLive.Milliseconds()
	if m.Expiration > 0 {
		life = max(m.Expiration-cmp.Or(m.Timestamp, now.UnixMilli()), 1)
	}
	if ceiling := rule.MaxTimeToLive.Milliseconds(); ceiling > 0 {
		life = min(life, ceiling)
	}
	if rule.FutureOnly && now.UnixMilli()+life <= m.Expiration {
		return
	}
	if m.Timestamp = now.UnixMilli(); life > 0 {
		m.Expiration = m.Timestamp + life
	}
}

// trySend accepts a message outside a transaction and gives its receipt, or
// changes nothing and says why not.
func (conn *Conn) trySend(s *Send) error {
	c, m := conn.core, s.Message
	if conn.login.MayResend && c.producers.Has(conn.scope.Of(m.ID)) {
		c.totals.Duplicates++
		conn.receipt(s.Token, nil, m.Persistent) // the original may still be on its way to disk
		return nil
	}
	if served, err := c.serve(conn, m); served {
		if err == nil {
			conn.receipt(s.Token, nil, false)
		}
		return err
	}
	loseConfirmation, err := c.faults.before(m)
	if err != nil {
		return err
	}
	defer clear(c.fewCopies[:])
	copies, err := c.prepare(conn.who, m)
	if err != nil {
		return err
	}
	if err := c.checkRoom(copies, false); err != nil {
		return err
	}

	before := c.disk.Mark()
	for _, out := range copies {
		c.place(out, conn.login.ClientID)
	}
	for _, v := range s.Values {
		c.disk.StageValue(v)
	}
	changedStore := c.disk.ChangedSince(before)
	if conn.login.MayResend {
		c.producers.Add(conn.scope.Of(m.ID), changedStore)
	}
	conn.answer(s.Token, changedStore, loseConfirmation)
	return nil
}

// answer confirms a send or a commit that has just been staged.
func (conn *Conn) answer(token Token, changedStore, loseConfirmation bool) {
	disk := conn.core.disk
	if changedStore {
		conn.lastBatch = disk.Gathering()
	}
	if !loseConfirmation {
		conn.receipt(token, nil, changedStore)
		return
	}
	disk.NeedSync()
	disk.StageStep(step{call: func() { conn.evict(fmt.Errorf("%w: %w", ErrClosed, ErrLoseConfirmation)) }}, false)
	conn.receiptsDue++ // so that no later receipt gets out first
}

// prepare works out what a client's message becomes: a job for the schedule, or
// a copy for each destination. The result is good until the next call.
func (c *Core) prepare(who Identity, m *message.Message) ([]outgoing, error) {
	copies, err := c.resolve(who, m, c.fewCopies[:0])
	if err == nil && m.Job != nil {
		return append(copies[:0], outgoing{msg: m}), nil
	}
	return copies, err
}

// place hands one result of prepare to its destination or to the schedule.
func (c *Core) place(out outgoing, clientID string) {
	if out.msg.Job != nil {
		c.scheduler.add(out.msg, firstDue(out.msg.Job, c.now()))
		return
	}
	d := out.destination
	if d == nil || d.removed {
		var err error
		if d, err = c.ensure(nil, out.msg.Destination); err != nil {
			c.drop(out.msg, err.Error())
			return
		}
	}
	d.publish(out.msg, clientID)
}

// forward routes a message that the broker made or kept.
func (c *Core) forward(m *message.Message) {
	copies, err := c.resolve(nil, m, nil)
	if err != nil {
		c.drop(m, err.Error())
	}
	for _, out := range copies {
		c.place(out, "")
	}
}

// drop counts a message that is given up on.
func (c *Core) drop(m *message.Message, why string) {
	c.totals.Dropped++
	if m.Persistent {
		c.log.Warn("a message was dropped", "id", m.ID.String(), "destination", m.Destination.String(), "why", why)
	}
}

// isService reports whether the broker itself answers what is sent there.
func (c *Core) isService(a address.Address) bool {
	return c.isStatistics(a) || c.isSchedulerManagement(a)
}

// serve answers a request to the statistics or the scheduler, and says whether m was one.
func (c *Core) serve(conn *Conn, m *message.Message) (bool, error) {
	statistics := c.isStatistics(m.Destination) && !m.ReplyTo.IsZero()
	if !statistics && !c.isSchedulerManagement(m.Destination) {
		return false, nil
	}
	if err := permit(conn.who, Write, m.Destination); err != nil {
		return true, err
	}
	if !m.ReplyTo.IsZero() {
		if _, err := c.resolve(conn.who, &message.Message{Destination: m.ReplyTo}, nil); err != nil {
			return true, err
		}
	}
	if statistics {
		c.answerStatistics(conn.who, m)
		return true, nil
	}
	return true, c.scheduler.manage(conn.who, m)
}

// Faults lets a test disturb sends. Its functions run under the Core's lock, and
// must neither block nor call the Core.
type Faults struct {
	// BeforeSend sees each message from a client, again at each retry if it is
	// parked. An error refuses the message, but for ErrHold and ErrLoseConfirmation.
	BeforeSend func(*message.Message) error
	// Published sees each message as it reaches a queue or a topic.
	Published func(*message.Message)
	// StoreFull makes the store look full.
	StoreFull bool
}

var (
	// ErrHold parks a send, or the commit of its transaction, until SetFaults is called again.
	ErrHold = errors.New("the send is held")
	// ErrLoseConfirmation accepts a send, or commits its transaction, and drops
	// the connection in place of the receipt.
	ErrLoseConfirmation = errors.New("a test lost the confirmation")
)

// SetFaults replaces the faults, and retries parked sends.
func (c *Core) SetFaults(f Faults) {
	c.lock()
	defer c.dispatchAndUnlock()
	c.faults = f
	c.spaceFreed()
}

func (f *Faults) before(m *message.Message) (loseConfirmation bool, err error) {
	if f.BeforeSend == nil {
		return false, nil
	}
	if err = f.BeforeSend(m); errors.Is(err, ErrLoseConfirmation) {
		return true, nil
	}
	return false, err
}
