package outbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/internal/backoff"
	"github.com/petrel/petrel/jms"
)

const (
	// One read takes up to batchRows rows, and stops once it has batchBytes.
	batchRows  = 512
	batchBytes = 8 << 20
	// firstBatchRows is small because the rows may be large.
	firstBatchRows = 16
	// The relay reads no more while this many destinations, or bytes, wait for the broker.
	maxBusyDestinations = 2048
	maxHeldBytes        = 64 << 20
	// maxShipmentWait is how long a slow destination may hold up the others.
	maxShipmentWait = 100 * time.Millisecond
	// maxIdleProducers is how many are kept for the next batch.
	maxIdleProducers = 64
)

// relay moves rows to the broker during one turn with the lease. It always reads
// from the head of the table and deletes what is confirmed, so it keeps no
// position that a late commit could fall behind.
type relay struct {
	box   *Outbox
	conn  *jms.Connection
	lease *lease
	limit int

	// busy has the shipment under way to each destination. Its rows are not read meanwhile.
	busy      map[string]*shipment
	heldBytes int
	idle      []*producer
	// progress is signalled when a shipment ends.
	progress  chan struct{}
	shipments sync.WaitGroup
	// sent and refused are outcomes that are not yet in the database.
	sent    []int64
	refused []refusedRow
}

func newRelay(box *Outbox, conn *jms.Connection, ours *lease) *relay {
	return &relay{box: box, conn: conn, lease: ours, limit: firstBatchRows, busy: map[string]*shipment{}, progress: make(chan struct{}, 1)}
}

// run relays until ctx ends, or the lease turns out to be lost.
func (r *relay) run(ctx, grace context.Context) error {
	sending, stopSending := context.WithCancel(grace)
	defer r.stop(grace, stopSending)
	var emptySteps, failures int // in a row
	for ctx.Err() == nil {
		started, err := r.step(ctx, sending)
		switch {
		case errors.Is(err, errLeaseLost):
			return err
		case err != nil:
			failures++
			pause := pauses.Delay(failures)
			if pause >= reportedPause && ctx.Err() == nil {
				r.box.log.Warn("the relay is waiting for the database", "error", err, "retryIn", pause)
			}
			backoff.Sleep(ctx, pause)
		case len(started) > 0:
			r.await(ctx, started)
			emptySteps, failures = 0, 0
		default:
			emptySteps, failures = emptySteps+1, 0
			if r.rest(ctx, emptySteps) {
				emptySteps = 0
			}
		}
	}
	if !errors.Is(context.Cause(ctx), errLeaseLost) {
		r.finish(sending)
	}
	return ctx.Err()
}

// step stores the outcomes so far, and starts to send the next batch.
func (r *relay) step(ctx, sending context.Context) ([]*shipment, error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if err := r.recordOutcomes(ctx); err != nil {
		return nil, err
	}
	r.box.cleanUp(ctx)
	if len(r.busy) >= maxBusyDestinations || r.heldBytes >= maxHeldBytes {
		return nil, nil
	}
	rows, err := r.read(ctx)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	if r.box.dialect == MySQL {
		// InnoDB shows a commit a moment before it is on disk. A later commit is not done until it is.
		kept, err := r.lease.renew(ctx)
		if err != nil {
			return nil, err
		}
		if !kept {
			return nil, errLeaseLost
		}
	}
	return r.start(sending, rows), nil
}

func (r *relay) read(ctx context.Context) (batch []*row, err error) {
	var condition string
	var args []any
	if len(r.busy) > 0 {
		condition, args = parameterList(slices.Collect(maps.Keys(r.busy)))
		condition = " WHERE destination NOT IN " + condition
	}
	query := "SELECT seq, id, destination, created_at, message FROM @outbox" + condition + " ORDER BY seq LIMIT ?"
	rows, err := r.box.db.QueryContext(ctx, r.box.sql.write(query), append(args, r.limit)...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	size := 0
	for size < batchBytes && rows.Next() {
		var next row
		if err := rows.Scan(&next.seq, &next.id, &next.destination, &next.createdAt, &next.message); err != nil {
			return nil, err
		}
		batch, size = append(batch, &next), size+len(next.message)
	}
	if size > 0 {
		// The database sends all that was asked for, so ask for what is likely to fit.
		r.limit = min(max(batchBytes/(size/len(batch)+1), 1), batchRows)
	}
	return batch, rows.Err()
}

func (r *relay) start(ctx context.Context, rows []*row) (started []*shipment) {
	for _, row := range rows {
		s := r.busy[row.destination]
		if s == nil {
			s = &shipment{box: r.box, producer: r.takeProducer(), done: make(chan struct{})}
			r.busy[row.destination], started = s, append(started, s)
		}
		s.rows, s.size = append(s.rows, row), s.size+len(row.message)
		r.heldBytes += len(row.message)
	}
	for _, s := range started {
		r.shipments.Go(func() {
			s.run(ctx)
			select {
			case r.progress <- struct{}{}:
			default:
			}
		})
	}
	return started
}

func (r *relay) takeProducer() *producer {
	if len(r.idle) == 0 {
		return &producer{conn: r.conn}
	}
	p := r.idle[len(r.idle)-1]
	r.idle = r.idle[:len(r.idle)-1]
	return p
}

// await waits for shipments, so that the next read seldom has a backlog to skip.
func (r *relay) await(ctx context.Context, shipments []*shipment) {
	ctx, cancel := context.WithTimeout(ctx, maxShipmentWait)
	defer cancel()
	for _, s := range shipments {
		select {
		case <-s.done:
		case <-ctx.Done():
			return
		}
	}
	select {
	case <-r.progress: // the next step sees to it
	default:
	}
}

// rest waits for a reason to read again, and reports whether a send woke it.
// Unless the database tells of commits, the waits start short after a send,
// whose commit is probably near.
func (r *relay) rest(ctx context.Context, emptySteps int) (woken bool) {
	quiet := backoff.Policy{First: time.Millisecond, Longest: r.box.poll}.Delay(emptySteps)
	if r.box.listening.Load() {
		quiet = r.box.poll
	}
	select {
	case <-r.box.wake:
		return true
	case <-r.progress:
	case <-ctx.Done():
	case <-time.After(quiet):
	}
	return false
}

// collect takes the outcomes of all shipments, and frees the destinations of those that have ended.
func (r *relay) collect() {
	for destination, s := range r.busy {
		sent, refused, ended := s.outcomes()
		r.sent, r.refused = append(r.sent, sent...), append(r.refused, refused...)
		if !ended {
			continue
		}
		delete(r.busy, destination)
		r.heldBytes -= s.size
		if len(r.idle) < maxIdleProducers {
			r.idle = append(r.idle, s.producer)
		} else {
			go s.producer.close()
		}
	}
}

// recordOutcomes must succeed before the next read, which would find the same rows again.
func (r *relay) recordOutcomes(ctx context.Context) error {
	r.collect()
	for len(r.sent) > 0 {
		n := min(len(r.sent), batchRows)
		statement, args := deleteByKeys(r.box.sql, "@outbox", "seq", "SIGNED", r.sent[:n])
		if _, err := r.box.db.ExecContext(ctx, r.box.sql.write(statement), args...); err != nil {
			return err
		}
		r.sent = r.sent[n:]
	}
	for len(r.refused) > 0 {
		if err := r.box.setAside(ctx, r.refused[0]); err != nil {
			return err
		}
		r.refused = r.refused[1:]
	}
	return nil
}

// finish sends what was committed just before the relay was told to stop.
func (r *relay) finish(sending context.Context) {
	ctx, cancel := context.WithTimeout(sending, stopTimeout/2)
	defer cancel()
	for ctx.Err() == nil && r.conn.State() == jms.Connected {
		if _, err := r.step(ctx, sending); err != nil || len(r.busy) == 0 {
			return
		}
		r.await(ctx, slices.Collect(maps.Values(r.busy)))
	}
}

// stop stores the confirmations that have come, so that the next relay does not send their rows again.
func (r *relay) stop(ctx context.Context, stopSending func()) {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	stopSending()
	r.shipments.Wait()
	if err := r.recordOutcomes(ctx); err != nil {
		r.box.log.Warn("messages that the broker confirmed stay in the outbox, and will be sent again", "count", len(r.sent), "error", err)
	}
	for _, p := range r.idle {
		go p.close() // it may wait for a broker that does not answer
	}
}
