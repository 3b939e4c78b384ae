// Package store is the contract between the broker and a storage engine.
//
// A store holds three things: lists (a queue, a durable subscription, the
// schedule), messages that one or more lists refer to, and small named values.
// Payloads and values are opaque to it. The contract is an extension point and
// is not yet stable; package storetest checks an engine against it. Without
// [Snapshotter], an engine makes writes wait during an export.
package store

import "context"

// Engine is a place where messages are kept, which one broker at a time may use.
type Engine interface {
	// Acquire returns the store, recovered and fenced against every other
	// broker. A standby waits here until it becomes master or ctx ends. After
	// that store is lost and closed, Acquire may be called again.
	Acquire(ctx context.Context) (Store, error)
	// Status describes the engine now. It never blocks on I/O.
	Status() Status
	// Close releases whatever the engine keeps between terms.
	Close() error
}

// Store is one term of exclusive use of an Engine. One goroutine calls Submit;
// any goroutine may call the other methods meanwhile.
type Store interface {
	// Catalog reports what is stored, without reading the messages.
	Catalog() (Catalog, error)

	// Submit applies a batch atomically, after all earlier ones, and then calls
	// done: in order, once, either before Submit returns or from another
	// goroutine. By then Scan sees the batch and, unless it is Lazy, it and all
	// earlier batches survive a power cut. The caller gathers the next batch
	// while Submit blocks, and that is the group commit. The store keeps no
	// part of the batch after done. An error other than ErrFull ends the term:
	// every later batch fails too and Lost is closed.
	Submit(batch *Batch, done func(error))

	// Scan returns the entries that the query selects, by rising Seq. The
	// payloads belong to the caller. An unknown list is empty.
	Scan(query Query) ([]Entry, error)

	// Values calls visit for each value of a space, in no fixed order, until it
	// returns an error. The value belongs to the caller.
	Values(space string, visit func(name string, value []byte) error) error

	// Usage reports the space taken. It is cheap and never blocks on I/O.
	Usage() Usage

	// Lost is closed when the term has ended by itself: the lock or leadership
	// is gone, or the disk failed. Err then gives the cause.
	Lost() <-chan struct{}
	Err() error

	// Close makes every completed batch durable and ends the term.
	Close() error
}

// Usage is the space that a store takes.
type Usage struct {
	// Live is the payload bytes of the messages and values held now. It may
	// include those of a long list that has just been dropped.
	Live int64
	// Disk is the bytes on disk, including those not yet reclaimed; 0 if unknown.
	Disk int64
	// Full says that only the reserve for acks, dead letters and compaction is
	// left. The broker then parks sends, and the store still accepts batches.
	Full bool
	// Room is the payload bytes that can still be added, the reserve included,
	// without taking what acks need. It is at least 1, or 0 if unknown.
	Room int64
	// MaxBatch is the most that the sizes of one batch's operations may add up
	// to, as Op.Size counts them, or 0 for no limit. It does not change during a
	// term. A larger batch may end the term, so refuse its request beforehand.
	MaxBatch int64
}

// Role is a broker's part in a group that shares or replicates a store.
type Role string

// The roles.
const (
	Master  Role = "master"
	Standby Role = "standby"
)

// Status is what an operator sees of an engine.
type Status struct {
	Kind string `json:"kind"`
	// Location is a directory or an address, never with a password.
	Location string `json:"location,omitempty"`
	Role     Role   `json:"role"`
	// Waiting says what a standby waits for.
	Waiting string `json:"waiting,omitempty"`
	// Behind says that a standby lacks part of the data, or a vote, and so could not take over now.
	Behind bool `json:"behind,omitempty"`
	// Trouble says why the store cannot be used now, such as a database that is away or a lost quorum.
	Trouble string `json:"trouble,omitempty"`
	// Failed says that the Trouble lasts as long as this Engine.
	Failed bool `json:"failed,omitempty"`
	// DiskFree is the bytes that were free on the store's disk at the last look, or nil if that is not known.
	DiskFree *int64   `json:"diskFree,omitempty"`
	Members  []Member `json:"members,omitempty"`
}

// Member is one node of a replicated store.
type Member struct {
	ID      string `json:"id"`
	Address string `json:"address"`
	Role    Role   `json:"role"`
	// Lag is how many batches the node is behind the master.
	Lag       uint64 `json:"lag"`
	Reachable bool   `json:"reachable"`
}
