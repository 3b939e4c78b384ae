package core

import (
	"cmp"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/dedup"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/schedule"
	"github.com/petrel/petrel/broker/store"
)

// Send is a request to accept a message.
type Send struct {
	Message *message.Message
	// Placement is set for a message that is being moved from another broker, in a Tx.
	Placement *Placement
	// Tx, if set, holds the message back until it commits.
	Tx    *Tx
	Token Token
	// Values are stored in the same batch as the message; nil Data deletes. Not with Tx.
	// If such a send is still parked when its connection ends, it is given up.
	Values []store.Value
	// Will lets the send through although the connection has ended.
	Will bool
	// Forwarded is set by a network link. Not with Tx.
	Forwarded Forwarded
}

// SendsPerLock bounds how long one call of Send keeps the lock from others.
const SendsPerLock = 64

// Send accepts each message in turn and answers with a Receipt, which for a stored
// message follows its sync. A send that has no room is parked, and the call goes on. It
// blocks only to wait for its turn at a store, or when parked sends fill the memory.
// A send without a Token that fails dooms its transaction.
func (conn *Conn) Send(sends ...Send) {
	var refusals [SendsPerLock]error
	for len(sends) > 0 {
		now := sends[:min(len(sends), SendsPerLock)]
		sends = sends[len(now):]
		for i := range now {
			refusals[i] = cmp.Or(conn.admit(&now[i]), checkValues(now[i].Values))
		}
		conn.sendAdmitted(now, refusals[:])
	}
}

// pendingSend is a Send that may take several tries.
type pendingSend struct {
	Send
	// copies is how many backlogs its last try looked at.
	copies int
	// screened says that Faults.BeforeSend has passed it, and it has only waited for its turn since.
	screened, loseConfirmation bool
	// cut is the answer of Faults.AtStep, which is asked once.
	asked bool
	cut   Cut
}

// sendAdmitted takes the lock. It answers a send with its refusal, if it has one.
func (conn *Conn) sendAdmitted(sends []Send, refusals []error) {
	c := conn.core
	c.lock()
	defer c.dispatchAndUnlock()
	for i := range sends {
		s := pendingSend{Send: sends[i]}
		err := conn.unlockUntilServed(func() error { return conn.unlockToRoute(&s, refusals[i]) })
		switch {
		case err == nil || c.err != nil || conn.hasLeft(&s):
		case s.Tx == nil && mustPark(err):
			conn.parkAndUnlockIfAhead(conn.lineKey(s.Message), s)
		default:
			if s.Tx != nil && s.Token.isZero() {
				s.Tx.doom(err)
			}
			conn.receipt(s.Token, err, false)
		}
		c.unlockAfterSlice(s.copies)
	}
	conn.unlockAfterStreak(len(sends))
}

// hasLeft reports whether the connection has ended, and so may not make a send.
func (conn *Conn) hasLeft(s *pendingSend) bool { return !conn.open && (!s.Will || conn.login.ID == "") }

// unlockToRoute gives a send to a service, its transaction or its destination. Only a service releases the lock.
func (conn *Conn) unlockToRoute(s *pendingSend, refusal error) error {
	c, m := conn.core, s.Message
	if conn.hasLeft(s) {
		return nil
	}
	if s.Placement == nil || m.Arrival == 0 {
		m.Arrival = c.now()
	}
	if refusal == nil && s.Tx != nil {
		refusal = s.Tx.checkOpen()
	}
	if refusal != nil {
		return refusal
	}
	if !s.asked {
		s.asked, s.cut = true, conn.cutAt(StepSend, m.Destination)
	}
	if s.cut == CutBefore || s.cut == CutAfter && s.Tx != nil { // the transaction ends with its connection either way
		conn.evict(errCut)
		return nil
	}
	served, err := c.unlockToServe(conn, s)
	switch {
	case served:
	case s.Tx != nil:
		err = s.Tx.send(conn, s)
	case len(conn.lines) > 0 && conn.lines[conn.lineKey(m)] != nil:
		return errHeld
	default:
		return conn.trySend(s, &conn.turns)
	}
	if err == nil {
		conn.receipt(s.Token, nil, false)
	}
	return err
}

// trySend accepts a message outside a transaction and gives its receipt, or
// changes nothing and says why not.
func (conn *Conn) trySend(s *pendingSend, turns *turns) (err error) {
	c, m := conn.core, s.Message
	forwarded := s.Forwarded.Hops > 0
	var key dedup.Key
	if !forwarded { // its first broker has judged its key, and a replay brings it back there
		key = conn.scope.KeyOf(m)
	}
	if conn.login.MayResend && c.producers.Has(conn.scope.Of(m.ID)) || c.hasKey(key) {
		conn.answerDuplicate(s)
		return nil
	}
	if !s.screened {
		s.loseConfirmation, err = c.faults.before(m)
		if err != nil {
			return err
		}
	}
	s.screened = false
	defer clear(c.fewCopies[:])
	copies, err := c.prepare(conn.who, m)
	if err != nil {
		return err
	}
	if forwarded {
		copies = conn.withoutRepeats(copies, s.Forwarded)
	}
	if len(copies) == 0 {
		conn.answerDuplicate(s)
		return nil
	}
	wanted := c.measure(copies)
	if len(s.Values) > 0 {
		wanted = wanted.plus(loadOfValues(s.Values))
	}
	s.copies = wanted.copies
	if err := c.checkStep(wanted); err != nil {
		return err
	}
	if err := c.checkRoom(copies, wanted, false); err != nil {
		return err
	}
	if err := c.checkTurnToSend(turns, wanted.cost()); err != nil {
		s.screened = asNotYet(err) != nil
		return err
	}

	before := c.disk.Mark()
	for _, out := range copies {
		c.place(out)
	}
	for _, v := range s.Values {
		c.disk.StageValue(v)
	}
	changedStore := conn.noteChange(before)
	c.addKey(key, changedStore)
	if conn.login.MayResend {
		c.producers.Add(conn.scope.Of(m.ID), changedStore)
	}
	if forwarded {
		conn.rememberVisits(changedStore)
	}
	conn.answer(s.Token, changedStore, s.loseConfirmation || s.cut == CutAfter)
	return nil
}

func (conn *Conn) answerDuplicate(s *pendingSend) {
	conn.core.totals.Duplicates++
	if s.Message.Persistent { // the original may still be on its way to disk
		conn.dependOnGatheredBatch()
	}
	conn.receipt(s.Token, nil, s.Message.Persistent)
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
func (c *Core) place(out outgoing) {
	switch {
	case out.placement.isForSubscription():
		c.placeInSubscription(out.msg, out.placement)
	case out.msg.Job == nil:
		c.publish(out)
	case out.placement != nil:
		c.scheduler.add(out.msg, out.placement.Due)
	default:
		c.scheduler.add(out.msg, schedule.FirstDue(out.msg.Job, c.now()))
	}
}

// undeliverable makes a dead letter of a message that was accepted, and now has no way to its destination.
func (c *Core) undeliverable(m *message.Message, why error) {
	rules := c.policyFor(m.Destination).DeadLetter
	if rules.Discard || !m.Persistent && !rules.KeepNonPersistent {
		c.drop(m, why.Error())
		return
	}
	origin := m.Destination.Parts()[0] // a composite's name cannot be part of a queue's
	dead := m.Redirected(deadLetterAddress(origin, rules, "", ""))
	dead.Persistent, dead.Expiration = true, 0
	if rules.Expiration > 0 {
		dead.Expiration = c.now() + rules.Expiration.Milliseconds()
	}
	dead.EditProperties(map[string]any{CauseProperty: why.Error()})
	c.totals.DeadLettered++
	d := c.restoreDestination(dead.Destination)
	if d.queue != nil {
		d.queue.markAsDeadLetterQueue()
	}
	d.publish(dead)
}

// forward routes a message that the broker made or kept.
func (c *Core) forward(m *message.Message) {
	copies, err := c.resolve(nil, m, nil)
	if err != nil {
		c.drop(m, err.Error())
	}
	for _, out := range copies {
		c.place(out)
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

// unlockToServe answers a request to the statistics or the scheduler, and says whether m was one.
// It keeps the lock for any other message.
func (c *Core) unlockToServe(conn *Conn, s *pendingSend) (bool, error) {
	m := s.Message
	statistics := c.isStatistics(m.Destination) && !m.ReplyTo.IsZero()
	if !statistics && !c.isSchedulerManagement(m.Destination) || s.Placement != nil {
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
		return true, c.answerStatistics(conn.who, m)
	}
	return true, c.scheduler.unlockToManage(conn.who, m)
}
