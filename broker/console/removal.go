package console

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
)

// Removal is what would be deleted with a destination or a durable subscription.
type Removal struct {
	Messages int64 `json:"messages"`
	// Subscriptions are the durable ones. A topic takes with it all that name it, alone or among others.
	Subscriptions int `json:"subscriptions"`
	// UpTo tells these messages from as many later ones.
	UpTo Ref `json:"upTo,omitempty"`
}

func viewRemoval(r *request) error {
	what := broker.Removable{Destination: r.address("destination")}
	var err error
	if source := r.source(); source.Subscription != "" {
		what, err = r.removableSubscription(source)
	} else {
		err = r.need(what.Destination, read, admin)
	}
	if err != nil {
		return err
	}
	loss, err := r.admin.Loss(what)
	if err != nil {
		return err
	}
	if err := r.needToLose(loss); err != nil {
		return err
	}
	return r.reply(Removal{loss.Messages, len(loss.Subscriptions), r.refOf(loss.UpTo)})
}

func (r *request) removableSubscription(s Source) (broker.Removable, error) {
	if s.Subscription == "" {
		return broker.Removable{}, badRequest("name a clientId and a subscription")
	}
	_, err := r.open(s, read, admin)
	return broker.Removable{ClientID: s.ClientID, Subscription: s.Subscription}, err
}

// needToLose keeps the removal of one topic from deleting the messages of another.
func (u user) needToLose(loss broker.Loss) error {
	if slices.ContainsFunc(loss.Subscriptions, func(topics address.Address) bool { return !u.manages(topics) }) {
		return fmt.Errorf("%w: a durable subscription would be deleted, and user %q lacks read or admin permission on another of its topics", broker.ErrDenied, u.name())
	}
	return nil
}

// atMost is in the requests that delete a queue, a topic or a subscription with its messages.
type atMost struct {
	AtMost *Removal `json:"atMost"`
}

// removeWithin deletes nothing if that would take more than was shown.
func (r *request) removeWithin(what broker.Removable, shown *Removal) (err error) {
	var upTo uint64
	if shown != nil && shown.UpTo != "" {
		upTo, err = r.seqOf(shown.UpTo)
		if err != nil {
			return err
		}
	}
	return r.admin.Remove(what, func(loss broker.Loss) error {
		switch err := r.needToLose(loss); {
		case err != nil || shown == nil:
			return err
		case loss.Messages > shown.Messages, shown.UpTo != "" && loss.UpTo > upTo:
			return refuse(http.StatusConflict, "more messages have arrived, and it now holds %d; nothing was deleted", loss.Messages)
		case what.Subscription == "" && len(loss.Subscriptions) > shown.Subscriptions:
			return refuse(http.StatusConflict, "its durable subscriptions now number %d; nothing was deleted", len(loss.Subscriptions))
		}
		return nil
	})
}

type removeRequest struct {
	destinationRequest
	atMost
}

func remove(r *request, body removeRequest) (int, error) {
	return body.apply(r, func(a address.Address) error {
		return r.removeWithin(broker.Removable{Destination: a}, body.AtMost)
	}, read, admin)
}

type unsubscribeRequest struct {
	Source
	atMost
}

func unsubscribe(r *request, body unsubscribeRequest) (int, error) {
	what, err := r.removableSubscription(body.Source)
	if err != nil {
		return 0, err
	}
	return once(r.removeWithin(what, body.AtMost))
}
