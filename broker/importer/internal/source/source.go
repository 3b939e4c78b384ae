// Package source is what a stopped ActiveMQ holds, whichever of its stores kept it.
package source

import (
	"cmp"
	"fmt"

	wire "github.com/petrel/petrel/internal/wire/openwire"
)

// Contents is one store of ActiveMQ's. Its messages stay there until they are visited.
type Contents struct {
	Queues []string
	// Subscriptions has one entry for each topic that a subscription matches. Where they disagree, the last counts.
	Subscriptions []*wire.SubscriptionInfo
	Prepared      []wire.TransactionID
	// Count is how many messages Messages visits.
	Count int64
	// Messages visits each destination's messages in their order.
	Messages func(visit func(*Message) error) error
	// Notes are for the operator.
	Notes []string
}

// Message is a stored message and who waits for it.
type Message struct {
	*wire.Message
	// In is the queue or topic whose store has it.
	In wire.Destination
	// Prioritized says that In delivers by priority.
	Prioritized bool
	// SentIn is the prepared transaction that will deliver it. It then has no holders.
	SentIn wire.TransactionID
	// Holders is the subscriptions that have not acknowledged it, though their
	// selectors may not take it. A queue's message has one, with no names.
	Holders []Holder
}

// Holder is a queue or a durable subscription that holds a message.
type Holder struct {
	ClientID, Name string
	// AckedIn is the prepared transaction, if any, that has acknowledged the message.
	AckedIn wire.TransactionID
}

// Job is a scheduled message, and how far its schedule has come.
type Job struct {
	*wire.Message
	ID, Cron string
	// Next is when it fires, in Unix ms.
	Next int64
	// Repeat is how many deliveries follow the next; negative is for ever.
	Repeat int64
}

// The OpenWire versions that ActiveMQ stores with, unless storeOpenWireVersion is set:
// from release 5.12, and before. Every version from 3 to 12 lays a message out as one of them does.
const currentVersion, legacyVersion = 11, 6

// Decoder decodes a store's frames.
type Decoder struct {
	// Version is the store's version of OpenWire, or 0 if that is not known.
	Version int
	frames  wire.StoredDecoder
}

// Decode returns the structure in a frame, which must be a T.
func Decode[T wire.DataStructure](d *Decoder, frame []byte) (result T, err error) {
	value, err := d.frames.Decode(frame, cmp.Or(d.Version, currentVersion))
	// A store keeps its old frames when its version is changed.
	for _, version := range [...]int{currentVersion, legacyVersion} {
		if err == nil {
			break
		}
		if other, otherErr := d.frames.Decode(frame, version); otherErr == nil {
			value, err = other, nil
		}
	}
	if err != nil {
		return result, err
	}
	result, ok := value.(T)
	if !ok {
		return result, fmt.Errorf("it is a %v, and not a %T", value.Code(), result)
	}
	return result, nil
}
