package store

// Query selects the entries of one band of one list with After < Seq <= UpTo.
type Query struct {
	List        ListID
	Band        uint8
	After, UpTo uint64
	// The scan stops after MaxCount entries, or after the entry that brings the
	// payloads to MaxBytes. Both are positive. Only an empty result means that
	// the range holds no more.
	MaxCount, MaxBytes int
	// IndexOnly leaves the payloads out, and then MaxBytes does not apply.
	IndexOnly bool
	// PastDamage asks for an entry whose payload is damaged to be returned with
	// its Damage, rather than failing the scan. A store that cannot tell one
	// entry's damage from its neighbours' fails all the same.
	PastDamage bool
}

// Entry is one message as a list holds it.
type Entry struct {
	Seq      uint64
	Deadline int64
	Payload  []byte
	// Damage, in place of Payload, says where and how that is damaged.
	// Size is then the payload's length. Damage that is ErrUnreadable may pass.
	Damage error
	Size   int64
}

// Catalog is the summary that a broker starts from.
type Catalog struct {
	Lists []ListSummary
	// LastSeq is at least the highest Seq ever added, even if it is gone.
	LastSeq uint64
	// LastList is at least the highest ListID ever put, even if it is gone.
	LastList ListID
}

// ListSummary is a list and how much it holds.
type ListSummary struct {
	List
	// Counts is the number of entries in each band.
	Counts [Bands]int64
	// Bytes is the length of their payloads.
	Bytes int64
}
