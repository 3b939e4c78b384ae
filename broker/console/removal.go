package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
)

// Removal is what would be deleted with a destination.
type Removal struct {
	Messages int64 `json:"messages"`
	// Subscriptions are the durable ones that name a topic, alone or among others.
	Subscriptions int `json:"subscriptions"`
}

func (r *request) removalOf(a address.Address) (Removal, error) {
	d, exists := r.admin.Destination(a)
	if !exists {
		return Removal{}, fmt.Errorf("%w: %q", broker.ErrNoDestination, a)
	}
	removal := Removal{Messages: d.Messages}
	if a.IsQueue() {
		return removal, nil
	}
	for _, s := range r.admin.Subscriptions() {
		parts := s.Destination.Parts()
		if !slices.Contains(parts, a) {
			continue
		}
		removal.Subscriptions++
		if len(parts) > 1 { // the topic's own figure leaves it out
			removal.Messages += s.Messages
		}
	}
	return removal, nil
}

func viewRemoval(r *request) error {
	a := r.address("destination")
	if err := r.need(a, read, admin); err != nil {
		return err
	}
	removal, err := r.removalOf(a)
	if err != nil {
		return err
	}
	return r.reply(removal)
}

// atMost is in the requests that delete a queue, a topic or a subscription with its messages.
type atMost struct {
	AtMost *int64 `json:"atMost"`
}

func (a atMost) check(messages int64) error {
	if a.AtMost != nil && messages > *a.AtMost {
		return refuse(http.StatusConflict, "more messages have arrived, and it now holds %d; nothing was deleted", messages)
	}
	return nil
}

type removeRequest struct {
	destinationRequest
	atMost
}

func remove(r *request, body removeRequest) (int, error) {
	return body.apply(r, func(a address.Address) error {
		if body.AtMost != nil {
			removal, err := r.removalOf(a)
			if err := cmp.Or(err, body.check(removal.Messages)); err != nil {
				return err
			}
		}
		return r.admin.RemoveDestination(a)
	}, read, admin)
}

type unsubscribeRequest struct {
	Source
	atMost
}

func unsubscribe(r *request, body unsubscribeRequest) (int, error) {
	if _, err := r.open(body.Source, read, admin); err != nil {
		return 0, err
	}
	s, err := r.findSubscription(body.Source)
	if err := cmp.Or(err, body.check(s.Messages)); err != nil {
		return 0, err
	}
	return once(r.admin.Unsubscribe(s.ClientID, s.Name))
}
