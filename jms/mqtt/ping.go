package mqtt

import "context"

// Ping makes a round trip on every link, and lets each consumer deliver what
// came before the answer.
func (c *conn) Ping(ctx context.Context) error {
	err := c.link.roundTrip(ctx)
	for _, s := range c.allConsumers() {
		if err == nil {
			err = s.catchUp(ctx)
		}
	}
	return err
}

// catchUp does not wait for a consumer that has stopped reading, since the
// answer is then behind messages that it has no room for.
func (s *consumer) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var answered bool
	var due uint64
	var failure error
	note := func(err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		answered, due, failure = true, s.link.socket.publishes.Load(), err
		s.changed.Broadcast()
	}
	go func() {
		err := s.link.roundTrip(ctx)
		note(err)
		if err == nil {
			<-ctx.Done()
			note(ctx.Err())
		}
	}()

	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.closed {
		if failure != nil {
			return failure
		}
		// paho can complete the round trip while earlier messages are on their way to enqueue.
		readAll := answered && s.arrived >= due || s.waitingBytes >= maxWaitingBytes
		if readAll && !s.delivering && !s.canDeliverLocked() {
			break
		}
		s.changed.Wait()
	}
	return nil
}
