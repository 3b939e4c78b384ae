package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// Order is what the shop's front end sends.
type Order struct {
	ID    string `json:"id"`
	Cents int64  `json:"cents"`
}

// OrderRef names an order in a deadline, a collection or a question.
type OrderRef struct {
	ID string `json:"id"`
}

// Status is where an order stands.
type Status string

// An order is paid for, and then either collected or, if nobody comes, refunded.
const (
	Unknown   Status = "unknown"
	Declined  Status = "declined"
	Paid      Status = "paid"
	Collected Status = "collected"
	Refunded  Status = "refunded"
)

// Event tells other services of an order's new status.
type Event struct {
	ID     string `json:"id"`
	Status Status `json:"status"`
}

// collectionWindow is how long a paid order waits for its customer.
const collectionWindow = 48 * time.Hour

var (
	placed    = jms.Queue("orders.placed")
	deadlines = jms.Queue("orders.deadline")
	collected = jms.Queue("orders.collected")
	questions = jms.Queue("orders.status")
	events    = jms.Topic("orders.events")
)

// ErrDeclined is the payment provider's final no. Any other error may pass.
var ErrDeclined = errors.New("card declined")

// Payments is the payment provider. It acts once for each order, however often it is asked.
type Payments interface {
	Charge(ctx context.Context, orderID string, cents int64) error
	Refund(ctx context.Context, orderID string) error
}

// Orders holds the handlers. A message may be delivered twice, so each handler
// can be run again: the ledger and the provider ignore a repeat, and what an
// attempt sent is rolled back unless its acknowledgement commits.
type Orders struct {
	ledger   *Ledger
	payments Payments
	tmpl     *template.Template
}

// Place takes payment, announces the result and starts the wait for collection.
func (s *Orders) Place(ctx context.Context, o Order) error {
	if o.ID == "" || o.Cents <= 0 {
		return container.Permanent(fmt.Errorf("order %q needs an id and a positive amount", o.ID))
	}
	if !s.ledger.Claim(o.ID, container.DeliveryFrom(ctx).Message.OriginalID()) {
		return nil // the customer pressed the button twice
	}
	status := Paid
	if err := s.payments.Charge(ctx, o.ID, o.Cents); errors.Is(err, ErrDeclined) {
		status = Declined
	} else if err != nil {
		return fmt.Errorf("charge order %s: %w", o.ID, err)
	}
	s.ledger.Move(o.ID, Unknown, status)
	if status == Paid {
		if _, err := s.tmpl.Send(ctx, deadlines, OrderRef{o.ID}, template.Delay(collectionWindow)); err != nil {
			return err
		}
	}
	_, err := s.tmpl.Send(ctx, events, Event{o.ID, status})
	return err
}

// Collect records that the customer came.
func (s *Orders) Collect(_ context.Context, o OrderRef) error {
	if status := s.ledger.Move(o.ID, Paid, Collected); status != Collected {
		return fmt.Errorf("order %s is %s, so it cannot be collected", o.ID, status)
	}
	return nil
}

// Expire refunds an order that was not collected in time.
func (s *Orders) Expire(ctx context.Context, o OrderRef) error {
	if s.ledger.Move(o.ID, Paid, Refunded) != Refunded {
		return nil
	}
	if err := s.payments.Refund(ctx, o.ID); err != nil {
		return fmt.Errorf("refund order %s: %w", o.ID, err)
	}
	_, err := s.tmpl.Send(ctx, events, Event{o.ID, Refunded})
	return err
}

// Status answers a question about an order.
func (s *Orders) Status(_ context.Context, o OrderRef) (Event, error) {
	return Event{o.ID, s.ledger.Status(o.ID)}, nil
}
