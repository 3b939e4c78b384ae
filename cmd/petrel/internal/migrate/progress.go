package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// ProgressQueue is the queue at the target that holds the markers.
const ProgressQueue = "petrel.migrate.progress"

const (
	markerVersion = 1
	maxPrefetch   = 32767
)

// marker is committed at the target together with the batch that it lists, and
// is removed only when the source has let go of that batch. So a message that
// the source still has is at the target if, and only if, a marker lists it.
type marker struct {
	Version int    `json:"version"`
	Source  string `json:"source,omitempty"`
	// Queue is a queue's name, or else a URL that stands for a subscription or the schedule.
	Queue string   `json:"queue,omitempty"`
	Keys  []string `json:"keys,omitempty"`

	id wire.MessageID
}

// keyOf tells apart even two copies of one message in a dead-letter queue.
func keyOf(m *wire.Message) string {
	return m.MessageID.String() + "/" + strconv.FormatInt(m.MessageID.BrokerSequenceID, 10)
}

// target is the broker that is being filled.
type target struct {
	*link
	producer wire.ProducerID
	markers  *inbox
	// earlier are the markers of interrupted batches, and last is this run's latest.
	earlier []marker
	last    *marker
}

func openTarget(l *link) (t *target, err error) {
	t = &target{link: l, producer: l.newProducerID()}
	if err := l.call(&wire.ProducerInfo{ProducerID: t.producer}); err != nil {
		return nil, err
	}
	t.markers, err = l.subscribe(wire.ConsumerInfo{Destination: queue(ProgressQueue), PrefetchSize: maxPrefetch})
	if err != nil {
		return nil, err
	}
	// An empty marker comes back after all that earlier runs left.
	if err := t.commit(marker{}, wire.Placement{}, nil); err != nil {
		return nil, err
	}
	return t, t.renew()
}

// renew swaps each earlier marker for a copy. A broker gives up on a message
// whose consumers keep dying, and this run may be killed too.
func (t *target) renew() error {
	old, latest := t.earlier, t.last
	t.earlier = nil
	for _, mark := range old {
		t.last = &mark
		if err := t.commit(mark, wire.Placement{}, nil); err != nil {
			return err
		}
		t.keepLast()
	}
	t.last = latest
	return nil
}

// commit stores a batch and its marker, and drops the marker before it, in one transaction.
func (t *target) commit(mark marker, at wire.Placement, batch []*wire.Message) error {
	mark.Version = markerVersion
	text, err := json.Marshal(mark)
	if err != nil {
		return err
	}
	note := &wire.Message{
		Kind: wire.CodeTextMessage, ProducerID: t.producer, Destination: queue(ProgressQueue), Persistent: true, Priority: 4,
		MessageID: wire.MessageID{ProducerID: t.producer, ProducerSequenceID: t.next()}, Content: primitive.EncodeText(string(text)),
	}
	err = t.transact(func(tx wire.TransactionID) (commands []wire.Command) {
		if len(batch) > 0 {
			commands = t.sends(at, batch, tx)
		}
		if t.last != nil {
			commands = append(commands, t.markers.ack(tx, t.last.id))
		}
		note.TransactionID = tx
		return append(commands, note)
	})
	if err != nil {
		return err
	}
	for {
		got, err := t.nextMarker()
		if err != nil {
			return err
		}
		if got.id.String() == note.MessageID.String() {
			t.last = &got
			return nil
		}
		t.earlier = append(t.earlier, got)
	}
}

// sends returns the commands that store a batch. Only Petrel is told of the placement.
// Each message loses only what the source added for its own use.
func (t *target) sends(at wire.Placement, batch []*wire.Message, tx wire.TransactionID) []wire.Command {
	producer := &wire.ProducerInfo{ProducerID: t.newProducerID(), Placement: &at}
	commands := []wire.Command{producer}
	for _, m := range batch {
		c := *m
		c.ProducerID, c.TransactionID, c.OriginalTransactionID = producer.ProducerID, tx, cmp.Or(m.OriginalTransactionID, m.TransactionID)
		c.MessageID.BrokerSequenceID, c.BrokerPath, c.Cluster, c.BrokerOutTime = 0, nil, nil, 0
		c.TargetConsumerID, c.GroupFirstForConsumer = wire.ConsumerID{}, false
		commands = append(commands, &c)
	}
	return append(commands, &wire.RemoveInfo{ObjectID: producer.ProducerID})
}

func (t *target) nextMarker() (mark marker, err error) {
	m, err := t.markers.take(answerWait)
	if err != nil {
		return mark, fmt.Errorf("read %s, which must not be paused or have another consumer: %w", ProgressQueue, err)
	}
	if text, err := primitive.DecodeText(m.Content); err != nil || json.Unmarshal([]byte(text), &mark) != nil || mark.Version != markerVersion {
		return mark, fmt.Errorf("message %s in %s is not a marker of version %d", m.MessageID, ProgressQueue, markerVersion)
	}
	mark.id = m.MessageID
	return mark, nil
}

// has returns the keys of a backlog's messages that an interrupted batch brought here, and their ids.
func (t *target) has(queue string) map[string]bool {
	keys := map[string]bool{}
	for _, mark := range t.earlier {
		if mark.Queue == queue {
			for _, key := range mark.Keys {
				keys[key] = true
				if end := strings.LastIndexByte(key, '/'); end > 0 && queue != scheduleMarker {
					keys[key[:end]] = true
				}
			}
		}
	}
	return keys
}

// keepLast keeps the next commit from dropping the latest marker.
func (t *target) keepLast() { t.earlier, t.last = append(t.earlier, *t.last), nil }

// finish drops the markers that are spent, and with the last of them their queue.
func (t *target) finish(spent func(marker) bool) error {
	var done []marker
	if t.last != nil {
		done = append(done, *t.last)
	}
	t.earlier = slices.DeleteFunc(t.earlier, func(mark marker) bool {
		if len(mark.Keys) > 0 && !spent(mark) {
			return false
		}
		done = append(done, mark)
		return true
	})
	err := t.transact(func(tx wire.TransactionID) (acks []wire.Command) {
		for _, mark := range done {
			acks = append(acks, t.markers.ack(tx, mark.id))
		}
		return acks
	})
	if err != nil || len(t.earlier) > 0 {
		return err
	}
	if err := t.markers.close(); err != nil {
		return err
	}
	// An empty queue that this user may not remove does no harm.
	if err := t.call(&wire.DestinationInfo{ConnectionID: t.id, Destination: queue(ProgressQueue), OperationType: wire.DestinationRemove}); !isRefusal(err) {
		return err
	}
	return nil
}
