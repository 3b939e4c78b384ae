package openwire

import "encoding/binary"

const (
	// noSlot tells the reader not to keep a value.
	noSlot = -1
	// nullSlot is where this package's writer keeps null.
	nullSlot = 0
	// maxCachedBytes bounds the names that a peer can make the reader keep.
	maxCachedBytes = 16 << 20
)

// null is what the table of received values holds for Java's null.
type null struct{}

func (null) Code() Code { return 0 }

// sentCache is the writer's view of the peer's table. The writer may use the
// slots as it likes, so null has one and each type that messages and acks
// repeat has a share of its own. Other types are sent whole every time.
type sentCache struct {
	nullSent     bool
	destinations ring[Destination]
	producers    ring[ProducerID]
	consumers    ring[ConsumerID]
	transactions ring[TransactionID]
}

// rings is how many types share the slots.
const rings = 4

func (s *sentCache) reset(size int) {
	share := max(size-1, 0) / rings
	*s = sentCache{
		destinations: ring[Destination]{first: 1, size: share},
		// Producers come and go, and every subscriber's connection would keep each one.
		producers: ring[ProducerID]{first: 2, size: min(share, 255)},
		consumers: ring[ConsumerID]{first: 3, size: min(share, 255)},
		// An id is never used again once its transaction ends.
		transactions: ring[TransactionID]{first: 4, size: min(share, 16)},
	}
}

// A ring hands out every fourth slot, replacing the oldest value when full. Low
// numbers go first, which keeps the peer's table small.
type ring[T comparable] struct {
	first, size int
	values      []T
	index       map[T]int
	next        int
	// The two latest hits spare hashing a run of one value, or of a destination and its original.
	last, earlier int
}

// find returns the slot that holds v, or noSlot.
func (r *ring[T]) find(v *T) int {
	switch {
	case len(r.values) == 0:
		return noSlot
	case r.values[r.last] == *v:
	case r.values[r.earlier] == *v:
		r.last, r.earlier = r.earlier, r.last
	default:
		at, known := r.index[*v]
		if !known {
			return noSlot
		}
		r.last, r.earlier = at, r.last
	}
	return r.first + rings*r.last
}

func (r *ring[T]) slot(v *T) (slot int, isNew bool) {
	if r == nil || r.size == 0 {
		return noSlot, true
	}
	slot = r.find(v)
	if slot != noSlot {
		return slot, false
	}
	r.last, r.next = r.next, (r.next+1)%r.size
	if r.last < len(r.values) {
		delete(r.index, r.values[r.last])
		r.values[r.last] = *v
	} else {
		r.values = append(r.values, *v)
	}
	if r.index == nil {
		r.index = make(map[T]int)
	}
	r.index[*v] = r.last
	return r.first + rings*r.last, true
}

// cached moves a field that may be a reference into the cache. The value itself
// is moved by whole.
func cached[T interface {
	comparable
	DataStructure
}](c *codec, v *T, isNull bool, slots *ring[T], whole func(*codec, *T)) {
	switch {
	case c.cacheSize == 0:
		whole(c, v)
	case c.decoding:
		readCached(c, v, whole)
	default:
		slot, isNew := nullSlot, !c.sent.nullSent
		if isNull {
			c.sent.nullSent = true
		} else {
			slot, isNew = slots.slot(v)
		}
		c.writeFlag(isNew)
		c.short(slot)
		if isNew {
			whole(c, v)
		}
	}
}

func readCached[T interface {
	comparable
	DataStructure
}](c *codec, v *T, whole func(*codec, *T)) {
	isNew, slot := c.readFlag(), c.short(0)
	if isNew {
		whole(c, v)
		if slot == noSlot {
			return
		}
		if *v == *new(T) {
			c.remember(slot, null{})
		} else {
			c.remember(slot, *v)
		}
		return
	}
	if slot < 0 || slot >= len(c.received) || c.received[slot] == nil {
		c.failf("cache slot %d is empty", slot)
		return
	}
	switch held := c.received[slot].(type) {
	case null:
	case T:
		*v = held
	default:
		c.failf("cache slot %d holds %v, which is out of place", slot, held.Code())
	}
}

func (c *codec) remember(slot int, v DataStructure) {
	if slot < 0 || slot >= c.cacheSize {
		c.failf("cache slot %d is outside the agreed %d", slot, c.cacheSize)
		return
	}
	if missing := slot + 1 - len(c.received); missing > 0 {
		c.received = append(c.received, make([]DataStructure, missing)...)
	}
	c.cachedBytes += nameBytes(v) - nameBytes(c.received[slot])
	c.received[slot] = v
	if c.cachedBytes > maxCachedBytes {
		c.failf("the names in the cache take more than %d bytes", maxCachedBytes)
	}
}

func nameBytes(v DataStructure) int {
	switch v := v.(type) {
	case Destination:
		return len(v.Name)
	case ProducerID:
		return len(v.ConnectionID)
	case ConsumerID:
		return len(v.ConnectionID)
	case SessionID:
		return len(v.ConnectionID)
	case TransactionID:
		return len(v.ConnectionID) + len(v.GlobalTransactionID) + len(v.BranchQualifier)
	case ConnectionID:
		return len(v)
	case BrokerID:
		return len(v)
	}
	return 0
}

// held returns what is in the slot whose number starts b, or nil.
func (c *codec) held(b []byte) DataStructure {
	if slot := int(binary.BigEndian.Uint16(b)); slot < len(c.received) {
		return c.received[slot]
	}
	return nil
}

func (c *codec) holdsNull(b []byte) bool {
	_, isNull := c.held(b).(null)
	return isNull
}

func (c *codec) cachedDestination(d *Destination) {
	cached(c, d, d.Kind == 0, &c.sent.destinations, (*codec).destination)
}

func (c *codec) cachedProducerID(id *ProducerID) {
	cached(c, id, id.ConnectionID == "", &c.sent.producers, (*codec).producerID)
}

func (c *codec) cachedConsumerID(id *ConsumerID) {
	cached(c, id, id.ConnectionID == "", &c.sent.consumers, (*codec).consumerID)
}

func (c *codec) cachedTransactionID(id *TransactionID) {
	cached(c, id, id.Kind == 0, &c.sent.transactions, (*codec).transactionID)
}

func (c *codec) cachedConnectionID(id *ConnectionID) {
	cached(c, id, *id == "", nil, (*codec).connectionID)
}

func (c *codec) cachedSessionID(id *SessionID) {
	cached(c, id, id.ConnectionID == "", nil, (*codec).sessionID)
}

func (c *codec) cachedBrokerID(id *BrokerID) {
	cached(c, id, *id == "", nil, (*codec).brokerID)
}

// cachedID is an id of any kind.
func (c *codec) cachedID(id *DataStructure) {
	cached(c, id, *id == nil, nil, func(c *codec, id *DataStructure) {
		if !c.decoding {
			c.writeNested(*id)
		} else if code := c.open(0, CodeConnectionID, CodeBrokerID); code != 0 {
			*id = c.value(code, nil)
		}
	})
}
