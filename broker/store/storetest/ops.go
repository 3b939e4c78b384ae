package storetest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
)

// Acquire starts a term, which is closed when the test ends.
func Acquire(t testing.TB, engine store.Engine) store.Store {
	t.Helper()
	s, err := engine.Acquire(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// Apply applies one batch, which must succeed.
func Apply(t testing.TB, s store.Store, ops ...store.Op) {
	t.Helper()
	require.NoError(t, store.Apply(s, ops...))
}

// PutQueue creates the list id as the queue "q<id>".
func PutQueue(id store.ListID) store.Op {
	return store.Op{Kind: store.PutList, List: &store.List{ID: id, Kind: store.Queue, Destination: fmt.Sprintf("queue://q%d", id)}}
}

// PutSubscription creates the list id as a durable subscription to the topic "t".
func PutSubscription(id store.ListID) store.Op {
	return store.Op{Kind: store.PutList, List: &store.List{
		ID: id, Kind: store.Subscription, Destination: "topic://t", ClientID: "client", Name: fmt.Sprint("s", id),
	}}
}

// Drop removes a list.
func Drop(id store.ListID) store.Op {
	return store.Op{Kind: store.DropList, Key: store.Key{List: id}}
}

// Add enters a message in band 0 of the lists.
func Add(seq uint64, payload []byte, lists ...store.ListID) store.Op {
	half := len(payload) / 2
	return store.Op{Kind: store.AddMessage, Key: store.Key{Seq: seq}, Message: &store.Message{
		Lists: lists, Head: payload[:half], Body: payload[half:],
	}}
}

// Remove removes an entry from band 0 of a list.
func Remove(list store.ListID, seq uint64) store.Op {
	return store.Op{Kind: store.RemoveEntry, Key: store.Key{List: list, Seq: seq}}
}

// PutValue sets a value.
func PutValue(space, name string, data []byte) store.Op {
	return store.Op{Kind: store.PutValue, Value: &store.Value{Space: space, Name: name, Data: data}}
}

// DeleteValue removes a value.
func DeleteValue(space, name string) store.Op {
	return store.Op{Kind: store.DeleteValue, Value: &store.Value{Space: space, Name: name}}
}

// Payload returns size bytes that depend only on seq.
func Payload(seq uint64, size int) []byte {
	payload := make([]byte, size)
	state := seq
	for i := range payload {
		state = state*6364136223846793005 + 1442695040888963407
		payload[i] = byte(state >> 56)
	}
	return payload
}

// Seqs returns the sequence numbers in band 0 of a list.
func Seqs(t testing.TB, s store.Store, list store.ListID) []uint64 {
	t.Helper()
	var seqs []uint64
	for entry, err := range store.Entries(s, list, 0) {
		require.NoError(t, err)
		seqs = append(seqs, entry.Seq)
	}
	return seqs
}

// Fixture returns the two batches that each stored format's test fixture holds.
// They must never change.
func Fixture() (first, second []store.Op) {
	urgent := Add(3, Payload(3, 700), 1)
	urgent.Key.Band, urgent.Message.Deadline = 9, 1_800_000_000_000
	subscription := PutSubscription(3)
	subscription.List.Selector, subscription.List.Extra = "n > 1", []byte{0, 255}
	first = []store.Op{
		PutQueue(1), PutSubscription(2), subscription, PutQueue(4),
		Add(1, []byte("one"), 1), Add(2, []byte("two"), 2, 3), urgent,
		PutValue("xa", "kept\xff", []byte("value")), PutValue("xa", "deleted", nil),
	}
	return first, []store.Op{Add(4, Payload(4, 400), 2, 3), Remove(1, 1), Remove(2, 2), Drop(4), DeleteValue("xa", "deleted")}
}
