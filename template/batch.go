package template

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/petrel/petrel/jms"
)

// SendBatch sends the values in order, without waiting between them, and
// returns once the broker has answered for all. If one does not encode, none is
// sent. Otherwise a [BatchError] says which failed; for all or nothing, call it
// within [Template.Transact].
func SendBatch[T any](ctx context.Context, t *Template, to jms.Destination, values []T, opts ...SendOption) ([]jms.SendResult, error) {
	if len(values) > 1 && hasKind(opts, setsKey) {
		return nil, fmt.Errorf("%w: with one DeduplicationKey, the broker would keep only the first of a batch", jms.ErrInvalidOption)
	}
	sends := make([]outgoing, len(values))
	for i, v := range values {
		var err error
		sends[i], err = t.prepare(to, v, opts)
		if err != nil {
			return nil, fmt.Errorf("value %d: %w", i, err)
		}
	}
	b := &batch{results: make([]jms.SendResult, len(values)), errs: make([]error, len(values)), answers: make(chan struct{}, 1)}
	collect, sent := b.collect, 0
	var refusal error
	for ; sent < len(sends); sent++ {
		refusal = t.sendAsync(ctx, sends[sent], collect)
		if refusal != nil {
			break
		}
	}
	b.await(ctx, sent)
	for i := sent; i < len(sends); i++ {
		b.errs[i] = refusal
	}
	if slices.ContainsFunc(b.errs, func(err error) bool { return err != nil }) {
		return b.results, &BatchError{b.errs}
	}
	return b.results, nil
}

// batch gathers the answers to a SendBatch, which come in send order.
type batch struct {
	// answers is signalled once, when the last awaited answer has come.
	answers chan struct{}

	mu                sync.Mutex
	results           []jms.SendResult
	errs              []error
	answered, awaited int
	abandoned         bool
}

func (b *batch) collect(result jms.SendResult, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.abandoned {
		return
	}
	b.results[b.answered], b.errs[b.answered] = result, err
	b.answered++
	if b.answered == b.awaited {
		b.answers <- struct{}{}
	}
}

// await waits for the first n answers. Once it returns, the batch no longer changes.
func (b *batch) await(ctx context.Context, n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.awaited = n
	if b.answered < n {
		b.mu.Unlock()
		select {
		case <-b.answers:
		case <-ctx.Done():
		}
		b.mu.Lock()
	}
	b.abandoned = true
	for i := b.answered; i < n; i++ {
		b.errs[i] = fmt.Errorf("%w: %w", jms.ErrOutcomeUnknown, ctx.Err())
	}
}

// BatchError is the outcome of a [SendBatch] that failed in part or whole.
type BatchError struct {
	// Errs has an entry for each value, nil for one that the broker confirmed.
	Errs []error
}

func (e *BatchError) Error() string {
	failed := e.Unwrap()
	return fmt.Sprintf("%d of %d sends failed, the first with: %v", len(failed), len(e.Errs), errors.Join(failed[:min(1, len(failed))]...))
}

// Unwrap returns the failures.
func (e *BatchError) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(e.Errs), func(err error) bool { return err == nil })
}
