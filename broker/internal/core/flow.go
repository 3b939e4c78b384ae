package core

import (
	"fmt"
	"time"
)

// stallLimit is how long a non-durable subscriber that acknowledges nothing
// may hold publishers back once the temporary store is full.
const stallLimit = 10 * time.Second

// evictIfStalled disconnects a non-durable subscriber that holds publishers back
// and has stopped reading, unless a policy asked for them to wait.
func (s *subscription) evictIfStalled() bool {
	b := s.backlog
	if b.durable || b.policy.BlockAtMemoryLimit || s.consumer == nil {
		return false
	}
	now := b.core.now()
	if s.stalledSince == 0 || s.stalledAt != b.counts.Dequeued {
		s.stalledSince, s.stalledAt = now, b.counts.Dequeued
	}
	if now-s.stalledSince < stallLimit.Milliseconds() {
		return false
	}
	conn := s.consumer.conn
	b.core.log.Warn("disconnecting a subscriber that has stopped reading", "client", conn.login.ClientID, "from", conn.login.RemoteAddress, "messages", b.count)
	conn.evict(fmt.Errorf("%w: this subscriber stopped reading and filled the temporary store", ErrNoSpace))
	return true
}
