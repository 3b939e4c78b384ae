package core

import (
	"fmt"
	"iter"

	"github.com/petrel/petrel/broker/store"
)

// txAck is an acknowledgement that waits for its transaction to commit.
type txAck struct {
	entry *entry
	// fate is nil for Consumed.
	fate *fate
}

const txAckWeight = 24

func (tx *Tx) acknowledge(entries iter.Seq[*entry], f fate) error {
	if err := tx.checkOpen(); err != nil {
		return err
	}
	var rejection *fate
	if f.outcome == Poisoned {
		if tx.branch != nil {
			return fmt.Errorf("%w: an XA transaction cannot reject a message", ErrTransactionState)
		}
		if err := tx.hold(int64(len(f.cause))); err != nil {
			return err
		}
		rejection = new(f)
	}
	for e := range entries {
		if e.tx == nil {
			e.tx = tx
			e.consumer.report(e)
			e.lane.marks.seenTo = max(e.lane.marks.seenTo, e.seq)
			tx.acks = append(tx.acks, txAck{e, rejection})
			tx.charge(txAckWeight)
		}
	}
	return nil
}

func commitAcks(acks []txAck) {
	for _, ack := range acks {
		e := ack.entry
		if consumer := e.consumer; consumer != nil {
			consumer.release(e)
			consumer.touch()
		}
		e.tx = nil
		if ack.fate == nil {
			e.conclude(fate{outcome: Consumed})
		} else {
			e.conclude(*ack.fate)
		}
	}
}

// rollBackAcks leaves each message with its consumer, or makes it ready if that has closed.
func rollBackAcks(acks []txAck) {
	for _, ack := range acks {
		e := ack.entry
		e.tx = nil
		if e.consumer == nil {
			e.setRedeliveries(max(e.redeliveries, 1))
			e.makeReady()
		}
	}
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
	l := b.lane(key.Band)
	e := l.entries.find(key.Seq)
	if e == nil {
		found, err := b.core.cfg.Store.Scan(store.Query{List: key.List, Band: key.Band, After: key.Seq - 1, UpTo: key.Seq, MaxCount: 1, MaxBytes: 1, PastDamage: true})
		if len(found) == 0 {
			return err
		}
		item := pageItem{seq: key.Seq, deadline: found[0].Deadline, place: stored}
		item.decode(&found[0], nil, pageRequest{})
		if item.damage != nil && l.giveUpIfDamaged(item) { // it needs no withholding
			l.noteLoadedTo(0)
			return nil
		}
		e = l.adopt(item)
		l.noteLoadedTo(0)
	}
	e.withdraw()
	e.tx = tx
	e.unload()
	tx.acks = append(tx.acks, txAck{entry: e})
	return nil
}
