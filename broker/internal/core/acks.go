package core

import (
	"fmt"
	"strings"

	"github.com/petrel/petrel/broker/store"
)

type txAck struct {
	entry   *entry
	outcome Outcome
	cause   string
}

func (tx *Tx) acknowledge(held []*entry, s *Settlement) error {
	if err := tx.checkOpen(); err != nil {
		return err
	}
	if tx.branch != nil && s.Outcome == Poisoned {
		return fmt.Errorf("%w: an XA transaction cannot reject a message", ErrTransactionState)
	}
	cause := strings.Clone(s.Cause[:min(len(s.Cause), maxCauseLength)])
	if cause != "" {
		if err := tx.hold(int64(len(cause))); err != nil {
			return err
		}
	}
	for _, e := range held {
		if e.tx == nil {
			e.tx = tx
			e.consumer.report(e)
			tx.acks = append(tx.acks, txAck{e, s.Outcome, cause})
		}
	}
	return nil
}

func commitAcks(acks []txAck) {
	var consumers []*Consumer
	for _, ack := range acks {
		e := ack.entry
		if consumer := e.consumer; consumer != nil {
			if n := len(consumers); n == 0 || consumers[n-1] != consumer {
				consumers = append(consumers, consumer)
			}
			consumer.release(e)
			consumer.released++
		}
	}
	for _, consumer := range consumers {
		consumer.dropReleased()
	}
	for _, ack := range acks {
		ack.entry.tx = nil
		ack.entry.conclude(ack.outcome, ack.cause)
	}
}

func rollBackAcks(acks []txAck) {
	var orphans []*entry
	for _, ack := range acks {
		if ack.entry.tx = nil; ack.entry.consumer == nil {
			ack.entry.redeliveries = max(ack.entry.redeliveries, ack.entry.msg.Redeliveries+1)
			orphans = append(orphans, ack.entry)
		}
	}
	giveBack(orphans)
}

// dropReleased takes the entries that a commit has released out of held.
func (consumer *Consumer) dropReleased() {
	left := consumer.released
	end := 0
	for all := consumer.held.all(); left > 0; end++ {
		if all[end].consumer == nil {
			left--
		}
	}
	consumer.held.cutIf(0, end, func(e *entry) bool { return e.consumer == nil })
	consumer.released, consumer.hint = 0, 0
	consumer.touch()
}

func storedKeys(acks []txAck) (keys []store.Key) {
	for _, ack := range acks {
		if ack.entry.place == stored {
			keys = append(keys, ack.entry.key())
		}
	}
	return keys
}

// withhold keeps back a message that a recovered transaction has acknowledged.
func (b *backlog) withhold(key store.Key, tx *Tx) error {
	c := b.core
	l := b.lane(key.Band)
	found, err := c.disk.store.Scan(store.Query{List: key.List, Band: key.Band, After: key.Seq - 1, UpTo: key.Seq, MaxCount: 1, MaxBytes: 1, PastDamage: true})
	if err != nil {
		return err
	}
	for _, item := range found {
		m, err := decodeEntry(&item, nil)
		if err != nil { // it needs no withholding
			l.reportUnreadable(key.Seq, err)
			continue
		}
		e := l.adopt(key.Seq, stored, m)
		e.tx = tx
		e.hollowOut()
		addTo(&l.ahead, key.Seq)
		tx.acks = append(tx.acks, txAck{entry: e})
	}
	l.noteAllLoaded()
	return nil
}
