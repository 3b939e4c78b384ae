package container

import (
	"github.com/petrel/petrel/container/internal/flow"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

const (
	// maxPrefetch is the largest window that ActiveMQ accepts.
	maxPrefetch = 32767
	// fixedHeadroom is added to a default prefetch that the protocol cannot
	// change later, as room for messages that wait for a retry.
	fixedHeadroom = 16
	// maxPrefetchBytes bounds what is held beyond the starting prefetch.
	maxPrefetchBytes = 64 << 20
)

// nonDurable reports whether the subscription, and all that it holds, ends with its consumer.
func (c *Container) nonDurable() bool { return c.from.IsTopic() && c.consumer.Durable == "" }

// sizesPrefetch reports whether the container chooses the prefetch. A non-durable
// subscription keeps the client's: no other process could take its backlog, and
// a broker may trim what waits beyond the prefetch, as ActiveMQ does as shipped.
func (c *Container) sizesPrefetch() bool { return !c.consumer.PrefetchSet && !c.nonDurable() }

// pulls reports whether a message may come only when a worker is free for it.
func (c *Container) pulls() bool { return c.consumer.PrefetchSet && c.consumer.Prefetch == 0 }

// pullsByWindow reports whether a window of one place for each worker should stand
// in for pulls. Those do not add up, so each would wait a round trip for the last.
func (c *Container) pullsByWindow() bool {
	return c.pulls() && c.most > 1 && c.rateInterval == 0 && !c.nonDurable() && c.factory.Capabilities().Has(jms.PrefetchChanges)
}

// startingPrefetch has a place for every worker. If the container chooses it, it is just enough to keep them busy.
func (c *Container) startingPrefetch() int {
	places := min(min(c.most, maxPrefetch)*min(c.batchSize, maxPrefetch), maxPrefetch)
	if !c.sizesPrefetch() {
		return max(c.consumer.Prefetch, places)
	}
	n := 2 * places
	if c.consumer.OptimizeAcknowledge && !c.transacted {
		n *= 2 // up to two thirds of the window are finished but not yet acknowledged
	}
	if !c.factory.Capabilities().Has(jms.PrefetchChanges) {
		n += fixedHeadroom
	}
	return min(n, maxPrefetch)
}

// prefetcher keeps the broker's window in step with the workers and the
// backlog. The container's lock guards it.
type prefetcher struct {
	feed     *feed
	size     int  // what the broker was last given
	changes  bool // whether it can be given another
	adapts   bool // whether the size follows the handlers' speed
	onDemand bool // whether it stands in for pulls
	grouped  bool // whether a message of a group has come
	least    int  // what an adapting size does not fall below
	window   flow.Window
}

// reset starts again from floor, which is let in whatever the messages' size.
func (p *prefetcher) reset(workers, floor int) {
	p.window.Reset(workers, floor)
	if p.changes {
		p.feed.owner.LimitBytes(maxPrefetchBytes, floor)
	}
}

// meetGroup opens an adapting window at the first message of a group, unless the broker
// is Petrel's. ActiveMQ puts what a consumer gives back behind what earlier ones gave
// back, so a group stays in order only if each consumer takes all of that.
func (p *prefetcher) meetGroup() {
	if !p.grouped && p.adapts && !p.feed.owner.Extended() {
		p.least = flow.MaxWindow
	}
	p.grouped = true
}

// follow makes room for what cannot run yet, so that it holds up nothing else.
// A prefetch that the user chose gives way only to failures.
func (p *prefetcher) follow(b *flow.Backlog[task], inOrder, probing, paused bool) {
	if !p.changes {
		return
	}
	retries, size := b.Waiting(), p.window.Size()
	if probing {
		retries += b.Retries() // at other times these wait only for a worker
	}
	switch {
	case p.onDemand && paused:
		size = 1
	case inOrder:
	case p.onDemand:
		size += min(retries+b.Followers(), flow.MaxWindow)
	case p.adapts:
		p.window.MakeRoom(retries + b.Followers())
		size = p.window.Size()
	default:
		size += min(retries+b.Stalled(), flow.MaxWindow)
	}
	size = min(max(size, p.least), maxPrefetch)
	if size != p.size && framework.SetPrefetch(p.feed.source, size) == nil {
		p.size = size
	}
}

// retryRoom is how many retries may be held and still leave room for untried messages.
func (p *prefetcher) retryRoom() int {
	window := flow.MaxWindow
	if !p.changes && p.size > 0 {
		window = min(window, p.size)
	}
	return max(1, min(window, p.feed.owner.Fits())/2)
}
