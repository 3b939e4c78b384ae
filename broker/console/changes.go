package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/internal/wellknown"
)

const (
	defaultPriority = 4
	// sendTimeout ends the wait of a send that a full broker has parked.
	sendTimeout = 30 * time.Second
)

func deleteMessages(r *request, s Selection) (int, error) {
	selection, err := r.choose(s, read, admin)
	if err != nil {
		return 0, err
	}
	return r.admin.Delete(selection)
}

type moveRequest struct {
	Selection
	To address.Address `json:"to"`
	// MustExist refuses to create the queue.
	MustExist bool `json:"mustExist"`
}

func move(r *request, body moveRequest) (int, error) {
	selection, err := r.choose(body.Selection, read, admin)
	if err != nil {
		return 0, err
	}
	// A topic with no subscriber would lose them.
	if body.To.Kind != address.KindQueue || !isSingle(body.To) {
		return 0, badRequest("messages move to one queue, and %q is not that", body.To)
	}
	if err := r.need(body.To, write); err != nil {
		return 0, err
	}
	if _, exists := r.admin.Destination(body.To); !exists {
		if !r.may(admin, body.To) {
			return 0, fmt.Errorf("%w: there is no queue %q, and user %q may not create it", broker.ErrDenied, body.To.Name, r.name())
		}
		if body.MustExist {
			return 0, refuse(http.StatusPreconditionFailed, "there is no queue %q", body.To.Name)
		}
	}
	return r.admin.Move(selection, body.To)
}

// retry leaves a message whose origin the user may not write to: a sender can
// put any origin in a message.
func retry(r *request, s Selection) (int, error) {
	existing := map[address.Address]bool{}
	if !r.mayEverywhere(admin) {
		for _, d := range r.admin.Destinations() {
			existing[d.Address] = true
		}
	}
	selection, err := r.choose(s, read, admin)
	if err != nil {
		return 0, err
	}
	chosen, err := r.admin.Count(selection)
	if err != nil || chosen.Messages == 0 {
		return 0, err
	}
	selection.UpTo = chosen.UpTo // one that fails again at once is not retried twice
	retried, err := r.admin.Retry(narrowed(selection, func(m *broker.Message) bool {
		origin := m.OriginalDestination
		return r.may(write, origin) && (existing[origin] || r.may(admin, origin))
	}))
	r.left = max(int(chosen.Messages)-retried, 0)
	return retried, err
}

func isSingle(a address.Address) bool {
	parts := a.Parts()
	return !a.IsZero() && !a.IsWildcard() && len(parts) == 1 && parts[0] == a
}

type sendRequest struct {
	destinationRequest
	Body             string          `json:"body"`
	Bytes            []byte          `json:"bytes"`
	Properties       map[string]any  `json:"properties"`
	CorrelationID    string          `json:"correlationId"`
	Type             string          `json:"type"`
	GroupID          string          `json:"groupId"`
	ReplyTo          address.Address `json:"replyTo"`
	Persistent       *bool           `json:"persistent"`
	Priority         *uint8          `json:"priority"`
	TimeToLiveMillis uint32          `json:"timeToLiveMillis"`
	DelayMillis      uint32          `json:"delayMillis"`
}

func (s sendRequest) message(now time.Time) (*broker.Message, error) {
	m := &broker.Message{
		Destination: s.Destination, ReplyTo: s.ReplyTo, CorrelationID: s.CorrelationID, Type: s.Type, GroupID: s.GroupID,
		Persistent: s.Persistent == nil || *s.Persistent, Priority: *cmp.Or(s.Priority, new(uint8(defaultPriority))),
	}
	m.SetText(s.Body)
	switch {
	case m.Priority > 9:
		return nil, errors.New("priority is from 0 to 9")
	case s.Bytes != nil && s.Body != "":
		return nil, errors.New("give body or bytes, not both")
	case s.Bytes != nil:
		m.Kind, m.Body = broker.BodyBytes, s.Bytes
	}
	if s.TimeToLiveMillis > 0 {
		m.Expiration = now.UnixMilli() + int64(s.TimeToLiveMillis)
	}
	properties := map[string]any{}
	var err error
	for name, value := range s.Properties {
		properties[name], err = propertyValue(value)
		if err != nil {
			return nil, fmt.Errorf("property %q: %w", name, err)
		}
	}
	if s.DelayMillis > 0 {
		properties[wellknown.ScheduledDelay] = int64(s.DelayMillis)
	}
	if len(properties) > 0 {
		err = m.SetProperties(properties)
	}
	return m, err
}

func send(r *request, body sendRequest) (int, error) {
	if err := r.need(body.Destination, write); err != nil {
		return 0, err
	}
	if body.DelayMillis > 0 && r.settings.NoScheduler {
		return 0, badRequest("this broker has scheduling turned off")
	}
	m, err := body.message(r.admin.Now())
	if err != nil {
		return 0, refusal{http.StatusBadRequest, err}
	}
	ctx, cancel := context.WithTimeout(r.Context(), sendTimeout)
	defer cancel()
	err = r.admin.Publish(ctx, r.identity, m)
	if errors.Is(err, context.DeadlineExceeded) {
		err = refuse(http.StatusGatewayTimeout, "the broker is full or busy, and may still accept the message later")
	}
	return once(err)
}

func once(err error) (int, error) {
	if err != nil {
		return 0, err
	}
	return 1, nil
}

type destinationRequest struct {
	Destination address.Address `json:"destination"`
}

func (d destinationRequest) subject() string { return d.Destination.String() }

func (d destinationRequest) apply(r *request, do func(address.Address) error, ops ...broker.Operation) (int, error) {
	if !isSingle(d.Destination) {
		return 0, badRequest("name one destination, with no wildcard or comma, not %q", d.Destination)
	}
	if err := r.need(d.Destination, ops...); err != nil {
		return 0, err
	}
	return once(do(d.Destination))
}

func create(r *request, d destinationRequest) (int, error) {
	return d.apply(r, r.admin.CreateDestination, admin)
}

func setPaused(paused bool) func(*request, destinationRequest) (int, error) {
	return func(r *request, d destinationRequest) (int, error) {
		return d.apply(r, func(a address.Address) error { return r.admin.SetPaused(a, paused) }, read, admin)
	}
}

type idRequest struct {
	ID string `json:"id"`
}

func (i idRequest) subject() string { return i.ID }

// To Admin an empty id means all of them.
var errNoID = badRequest("the id is missing")

func disconnect(r *request, body idRequest) (int, error) {
	if body.ID == "" {
		return 0, errNoID
	}
	if err := r.needEverywhere(admin); err != nil {
		return 0, err
	}
	return r.admin.Disconnect(body.ID), nil
}

func cancelJob(r *request, body idRequest) (int, error) {
	if body.ID == "" {
		return 0, errNoID
	}
	var denied error
	count, err := r.admin.RemoveJobs(body.ID, func(j broker.Job) bool {
		denied = r.need(j.Message.Destination, write)
		return denied == nil
	})
	return count, cmp.Or(err, denied)
}
