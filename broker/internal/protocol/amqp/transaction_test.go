package amqp_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	wire "github.com/petrel/petrel/internal/wire/amqp"
)

func control(c wire.Control) []byte { return c.Append(wire.AppendDescriptor(nil, wire.KindValue)) }

type transaction struct {
	*client
	coordinator uint32
	id          []byte
}

func (c *client) declare() transaction {
	c.t.Helper()
	coordinator := c.producer(&wire.Target{Coordinator: true})
	declared := c.request(wire.Transfer{Handle: coordinator}, control(wire.Control{Kind: wire.KindDeclare}))
	require.Equal(c.t, wire.KindDeclared, declared.Outcome)
	return transaction{c, coordinator, declared.Transaction}
}

func (tx transaction) accepted() wire.State {
	return wire.State{Outcome: wire.KindAccepted, Transaction: tx.id}
}

func (tx transaction) publish(handle uint32, payload []byte) wire.State {
	return tx.request(wire.Transfer{Handle: handle, State: wire.State{Transaction: tx.id}}, payload)
}

func (tx transaction) discharge(fail bool) {
	tx.transfer(wire.Transfer{Handle: tx.coordinator}, control(wire.Control{Kind: wire.KindDischarge, Transaction: tx.id, Fail: fail}))
}

func (tx transaction) outcome() wire.State {
	return expect[wire.Disposition](tx.client, wire.KindDisposition).State
}

func TestCommitMovesAMessageAtOnce(t *testing.T) {
	s := start(t)
	s.publish("in", text("m"))
	c := s.connect()
	out, tx := c.producer(target("out")), c.declare()
	c.consumer(source("in"), 1)
	c.settle(c.receive(), tx.accepted())
	require.Equal(t, tx.accepted(), tx.publish(out, text("m")))
	require.Len(t, s.stored("in"), 1)
	require.Empty(t, s.stored("out"))

	tx.discharge(false)
	require.Equal(t, accepted, tx.outcome())
	require.Empty(t, s.stored("in"))
	require.Len(t, s.stored("out"), 1)

	tx.discharge(false)
	require.Equal(t, wire.UnknownTransaction, tx.outcome().Error.Condition)
	require.Equal(t, wire.UnknownTransaction, tx.publish(out, text("late")).Error.Condition)
}

func TestRollbackRedeliversOnlyWhatWasSettled(t *testing.T) {
	s := start(t)
	s.publish("in", text("1"), text("2"), text("unsettled"))
	c := s.connect()
	out, tx := c.producer(target("out")), c.declare()
	c.consumer(source("in"), 10)
	first, second, kept := c.receive(), c.receive(), c.receive()
	c.settle(first, tx.accepted())
	c.settle(second, tx.accepted())
	c.send(wire.Disposition{Role: wire.Receiver, First: kept.id, Last: kept.id, State: tx.accepted()})
	tx.publish(out, text("m"))
	tx.discharge(true)
	require.Equal(t, accepted, tx.outcome())

	for _, want := range []string{"1", "2"} {
		again := c.receive()
		require.Equal(t, want, again.Value)
		require.EqualValues(t, 1, again.Header.DeliveryCount)
	}
	c.settle(kept, accepted)
	c.quiet()
	require.Len(t, s.stored("in"), 2)
	require.Empty(t, s.stored("out"))
}

func TestCommitSettlesWhatTheClientLeftUnsettled(t *testing.T) {
	s := start(t)
	s.publish("in", text("m"))
	c := s.connect()
	tx := c.declare()
	c.consumer(source("in"), 1)
	d := c.receive()
	c.send(wire.Disposition{Role: wire.Receiver, First: d.id, Last: d.id, State: tx.accepted()})
	tx.discharge(false)
	require.Equal(t, wire.Disposition{First: d.id, Last: d.id, Settled: true, State: accepted}, expect[wire.Disposition](c, wire.KindDisposition))
	require.Equal(t, accepted, tx.outcome())
}

func TestLosingTheCoordinatorRollsBack(t *testing.T) {
	s := start(t)
	c := s.connect()
	out, tx := c.producer(target("out")), c.declare()
	tx.publish(out, text("m"))
	require.Nil(t, c.detach(tx.coordinator, true))
	tx.coordinator = c.producer(&wire.Target{Coordinator: true})
	tx.discharge(false)
	require.Equal(t, wire.UnknownTransaction, tx.outcome().Error.Condition)
	require.Empty(t, s.stored("out"))
}

func TestRefusedPresettledSendFailsTheCommit(t *testing.T) {
	s := start(t)
	c := s.connect()
	out, tx := c.producer(target("out")), c.declare()
	tx.publish(out, text("good"))
	c.transfer(wire.Transfer{Handle: out, Settled: true, State: wire.State{Transaction: tx.id}}, []byte("bad"))
	c.expectDetach(wire.DecodeError)
	tx.discharge(false)
	require.Equal(t, wire.TransactionRollback, tx.outcome().Error.Condition)
	require.Empty(t, s.stored("out"))
}
