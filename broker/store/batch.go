package store

// Batch is a series of operations that take effect together, in order.
// Applying a batch twice in a row gives the same state as applying it once.
// An empty batch that is not Lazy makes earlier lazy ones durable.
type Batch struct {
	Ops []Op
	// Lazy says that nobody waits for a confirmation, so the store may complete
	// the batch before it is synced. It syncs it within a second.
	Lazy bool
}

// OpKind says what an Op does, and so which of its fields count.
type OpKind uint8

// The operations. Their numbers are part of the stored formats.
const (
	// PutList creates List, or replaces its description.
	PutList OpKind = 1
	// DropList removes the list Key.List and all its entries. A long list is
	// gone at once, and its space comes back afterwards.
	DropList OpKind = 2
	// AddMessage stores Message and enters it under Key.Band and Key.Seq in each
	// of Message.Lists that exists and does not hold it yet. The same Seq always
	// means the same payload.
	AddMessage OpKind = 3
	// RemoveEntry removes Key if it is there. A message goes with its last entry.
	RemoveEntry OpKind = 4
	// PutValue sets Value.
	PutValue OpKind = 5
	// DeleteValue removes the value with Value's space and name, if it is there.
	DeleteValue OpKind = 6
)

// Op is one change to a store.
type Op struct {
	Kind    OpKind
	Key     Key
	Message *Message
	List    *List
	Value   *Value
}

// EntrySize is what an operation, and each list that a message enters, adds to
// a batch besides its payload and names. No engine needs more.
const EntrySize = 64

// Size is what an operation counts against Usage.MaxBatch. For a message that
// is its payload, once, plus EntrySize for itself and for each of its lists.
func (op *Op) Size() int64 {
	size := EntrySize
	switch op.Kind {
	case AddMessage:
		size += len(op.Message.Head) + len(op.Message.Body) + EntrySize*len(op.Message.Lists)
	case PutList:
		size += len(op.List.Destination) + len(op.List.ClientID) + len(op.List.Name) + len(op.List.Selector) + len(op.List.Extra)
	case PutValue, DeleteValue:
		size += len(op.Value.Space) + len(op.Value.Name) + len(op.Value.Data)
	case DropList, RemoveEntry:
	}
	return int64(size)
}

// Bands is the number of priority bands in a list.
const Bands = 10

// Key names one entry of one list.
type Key struct {
	List ListID
	Band uint8
	// Seq is the message's number: positive, below 2^63, and unique in the broker.
	Seq uint64
}

// Message is a payload with the few facts that a store may index.
type Message struct {
	Lists []ListID
	// Head followed by Body is the payload. They come apart to spare a copy.
	Head, Body []byte
	// Deadline is when the message expires or its job fires, in Unix ms; 0 is never.
	Deadline int64
	// Producer and ProducerSeq are for engines whose schema shows them. They are
	// not read back, and may be empty.
	Producer    string
	ProducerSeq int64
}

// ListID names a list. It is positive, and the broker chooses it.
type ListID uint64

// ListKind says what a list is for.
type ListKind uint8

// The kinds of list. Their numbers are part of the stored formats.
const (
	Queue        ListKind = 1
	Subscription ListKind = 2
	Schedule     ListKind = 3
)

// List describes an ordered collection of entries.
type List struct {
	ID   ListID
	Kind ListKind
	// Destination is qualified, as in "queue://orders" or "topic://prices.>".
	Destination string
	// ClientID, Name and Selector describe a durable subscription.
	ClientID, Name, Selector string
	// Extra is the broker's own, and opaque.
	Extra []byte
}

// Value is a piece of state other than a message, such as a prepared
// transaction. Space is a short ASCII word; Name is up to MaxValueName bytes of
// any kind; Data can be as large as a transaction.
type Value struct {
	Space, Name string
	Data        []byte
}

// MaxValueName is the longest Value.Name, in bytes.
const MaxValueName = 4096
