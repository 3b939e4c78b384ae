package dedup

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/petrel/petrel/broker/internal/memory"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/wellknown"
)

const (
	// KeyProperty is where a sender puts a key of its own. The name is Artemis's.
	KeyProperty = wellknown.DeduplicationKey
	// KeySpace is where keys are stored.
	KeySpace = "core-key"
	// blockKeys is how many keys share one stored value.
	blockKeys = 64
	// keyMemory is what one key takes, in its block and in the map.
	keyMemory = 72
)

// Key stands for a sender's own key, at one destination and for one user. The zero Key is none.
type Key [16]byte

// KeyOf returns the key of a message that the user sends. A dead letter has none:
// it still carries the key of the send that it came from.
func (s *Scope) KeyOf(m *message.Message) Key {
	if !m.Mentions(KeyProperty) || !m.OriginalDestination.IsZero() {
		return Key{}
	}
	var text string
	switch value := m.Property(KeyProperty).(type) {
	case nil:
	case []byte:
		text = string(value)
	default:
		text = fmt.Sprint(value)
	}
	if text == "" {
		return Key{}
	}
	sum := sha256.Sum256([]byte(s.prefix + m.Destination.String() + "\x00" + text))
	return Key(sum[:16])
}

// Keys remembers the keys of the sends that were accepted within a window of time.
// They may take an eighth of the memory limit; beyond it the oldest are forgotten early.
type Keys struct {
	ledger *memory.Ledger
	stage  func(store.Value)
	window int64
	// accepted has each key's time, in Unix ms.
	accepted map[Key]int64
	// blocks is oldest first.
	blocks []*block
	count  int64
	// changed is the blocks that the next batch must store.
	changed []*block
	// ForgottenEarly counts the keys that there was no room for.
	ForgottenEarly uint64
}

type block struct {
	number          uint64
	sends           []keyedSend
	stored, changed bool
}

type keyedSend struct {
	key    Key
	at     int64
	stored bool
}

// NewKeys returns an empty set of keys, which stores itself through stage.
func NewKeys(ledger *memory.Ledger, stage func(store.Value), window time.Duration) *Keys {
	return &Keys{ledger: ledger, stage: stage, window: window.Milliseconds(), accepted: map[Key]int64{}}
}

// Has reports whether a send with this key was accepted within the window.
func (ks *Keys) Has(key Key, now int64) bool {
	at, found := ks.accepted[key]
	return found && now-at < ks.window
}

// Add records that a send is accepted. If the message is stored, so is its key.
func (ks *Keys) Add(key Key, now int64, stored bool) {
	// Two for each that may be added, so that old blocks go without a pause.
	for range 2 {
		if len(ks.blocks) > 1 && (ks.Memory() >= ks.ledger.Limit()/8 || now-ks.blocks[0].newest() >= ks.window) {
			ks.forgetOldest(now)
		}
	}
	if n := len(ks.blocks); n == 0 {
		ks.blocks = append(ks.blocks, new(block))
	} else if last := ks.blocks[n-1]; len(last.sends) >= blockKeys {
		ks.blocks = append(ks.blocks, &block{number: last.number + 1})
	}
	b := ks.blocks[len(ks.blocks)-1]
	ks.remember(b, keyedSend{key, now, stored})
	if stored && !b.changed {
		b.stored, b.changed = true, true
		ks.changed = append(ks.changed, b)
	}
}

func (ks *Keys) remember(b *block, send keyedSend) {
	b.sends = append(b.sends, send)
	ks.accepted[send.key] = max(ks.accepted[send.key], send.at)
	ks.count++
	ks.ledger.Charge(memory.Duplicates, keyMemory)
}

func (b *block) newest() int64 { return b.sends[len(b.sends)-1].at }

func (b *block) value() store.Value {
	return store.Value{Space: KeySpace, Name: strconv.FormatUint(b.number, 10)}
}

func (ks *Keys) forgetOldest(now int64) {
	b := ks.blocks[0]
	ks.blocks[0] = nil
	ks.blocks = ks.blocks[1:]
	for _, send := range b.sends {
		if ks.accepted[send.key] == send.at {
			delete(ks.accepted, send.key)
		}
		if now-send.at < ks.window {
			ks.ForgottenEarly++
		}
	}
	ks.count -= int64(len(b.sends))
	ks.ledger.Release(memory.Duplicates, int64(len(b.sends))*keyMemory)
	b.changed = false
	if b.stored {
		ks.stage(b.value())
	}
}

// StageChanged adds the changed blocks to the batch that is about to leave. Each key is followed by its time.
func (ks *Keys) StageChanged() {
	for _, b := range ks.changed {
		if !b.changed {
			continue
		}
		b.changed = false
		value := b.value()
		for _, send := range b.sends {
			if send.stored {
				value.Data = binary.BigEndian.AppendUint64(append(value.Data, send.key[:]...), uint64(send.at))
			}
		}
		ks.stage(value)
	}
	clear(ks.changed)
	ks.changed = ks.changed[:0]
}

// Restore takes back all the values of KeySpace.
func (ks *Keys) Restore(values []store.Value) error {
	const size = len(Key{}) + 8
	for _, value := range values {
		number, err := strconv.ParseUint(value.Name, 10, 64)
		if err != nil || len(value.Data) == 0 || len(value.Data)%size != 0 {
			return fmt.Errorf("the stored block %q of send keys does not decode", value.Name)
		}
		b := &block{number: number, stored: true}
		for record := range slices.Chunk(value.Data, size) {
			ks.remember(b, keyedSend{Key(record), int64(binary.BigEndian.Uint64(record[len(Key{}):])), true})
		}
		ks.blocks = append(ks.blocks, b)
	}
	slices.SortFunc(ks.blocks, func(a, b *block) int { return cmp.Compare(a.number, b.number) })
	return nil
}

// Memory is what the keys have charged.
func (ks *Keys) Memory() int64 { return ks.count * keyMemory }
