package console

import (
	"encoding/base64"
	"fmt"
	"iter"
	"net/http"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/internal/selector"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// How much of a body is in a list, and in the view of one message.
const (
	previewBytes = 200
	viewBytes    = 256 << 10
)

// Message is a stored message. Its times are Unix milliseconds, and 0 is none.
type Message struct {
	ID                  string          `json:"id"`
	Destination         address.Address `json:"destination"`
	OriginalDestination address.Address `json:"originalDestination,omitzero"`
	ReplyTo             address.Address `json:"replyTo,omitzero"`
	CorrelationID       string          `json:"correlationId,omitempty"`
	Type                string          `json:"type,omitempty"`
	GroupID             string          `json:"groupId,omitempty"`
	GroupSequence       int32           `json:"groupSequence,omitempty"`
	UserID              string          `json:"userId,omitempty"`
	Persistent          bool            `json:"persistent"`
	Priority            uint8           `json:"priority"`
	Redeliveries        int32           `json:"redeliveries"`
	Timestamp           int64           `json:"timestamp"`
	Expiration          int64           `json:"expiration,omitempty"`
	// Properties are as text, since JavaScript would round a long. Lists leave them out.
	Properties map[string]string `json:"properties,omitempty"`

	Kind string `json:"kind"`
	// Body is text, JSON for a map or a stream, or base64 for bytes and objects.
	// If Truncated, it is only the start of the Size bytes.
	Body      string `json:"body"`
	Size      int    `json:"size"`
	Truncated bool   `json:"truncated,omitempty"`
	// Unreadable says why the body could not be decoded.
	Unreadable string `json:"unreadable,omitempty"`
}

var kindNames = map[broker.BodyKind]string{
	broker.BodyNone: "none", broker.BodyText: "text", broker.BodyBytes: "bytes",
	broker.BodyMap: "map", broker.BodyStream: "stream", broker.BodyObject: "object",
}

func viewOf(m broker.Browsed, bodyLimit int) Message {
	view := Message{
		ID: m.ID.String(), Destination: m.Destination, OriginalDestination: m.OriginalDestination, ReplyTo: m.ReplyTo,
		CorrelationID: m.CorrelationID, Type: m.Type, GroupID: m.GroupID, GroupSequence: m.GroupSequence, UserID: m.UserID,
		Persistent: m.Persistent, Priority: m.Priority, Redeliveries: m.Deliveries,
		Timestamp: m.Timestamp, Expiration: m.Expiration, Kind: kindNames[m.Kind],
	}
	body, err := m.Content()
	if err != nil {
		view.Size, view.Unreadable = len(m.Body), err.Error()
		return view
	}
	view.Size, view.Truncated = len(body), len(body) > bodyLimit
	body = body[:min(len(body), bodyLimit)]
	if m.Kind == broker.BodyBytes || m.Kind == broker.BodyObject {
		view.Body = base64.StdEncoding.EncodeToString(body)
	} else {
		view.Body = strings.ToValidUTF8(string(body), "") // the cut may fall inside a character
	}
	return view
}

func propertiesOf(m *broker.Message) map[string]string {
	properties := map[string]string{}
	// The broker accepts no message whose properties do not decode.
	_ = primitive.EachAsText(m.Properties, func(name, value []byte) { properties[string(name)] = string(value) })
	return properties
}

// Source is a queue, or else a durable subscription.
type Source struct {
	Queue        address.Address `json:"queue,omitzero"`
	ClientID     string          `json:"clientId,omitempty"`
	Subscription string          `json:"subscription,omitempty"`
}

func (s Source) subject() string {
	if s.Subscription != "" {
		return "subscription " + strconv.Quote(s.Subscription) + " of " + strconv.Quote(s.ClientID)
	}
	return s.Queue.String()
}

// open checks that the user may do the operations on a source's destination.
func (r *request) open(s Source, ops ...broker.Operation) (broker.Selection, error) {
	selection := broker.Selection{Queue: s.Queue, ClientID: s.ClientID, Subscription: s.Subscription}
	if s.Queue.IsZero() == (s.Subscription == "") {
		return selection, badRequest("name either a queue, or a clientId and a subscription")
	}
	if s.Subscription == "" {
		err := r.need(s.Queue, ops...)
		if d, _ := r.admin.Destination(s.Queue); err == nil && !d.AlsoRead.IsZero() {
			err = r.need(d.AlsoRead, read)
		}
		return selection, err
	}
	for _, known := range r.admin.Subscriptions() {
		if known.ClientID == s.ClientID && known.Name == s.Subscription {
			// A wildcard subscription holds the messages of many topics.
			selection.Match = func(m *broker.Message) bool { return r.need(m.Destination, ops...) == nil }
			return selection, r.need(known.Destination, ops...)
		}
	}
	return selection, fmt.Errorf("%w: %s", broker.ErrNoSubscription, s.subject())
}

// messages yields all that the source in the query holds. Callers filter them,
// so that a search which finds nothing still notices that its client has left.
func (r *request) messages() (iter.Seq2[broker.Browsed, error], error) {
	selection, err := r.open(Source{r.address("queue"), r.query.Get("clientId"), r.query.Get("subscription")}, read)
	return r.admin.Browse(selection), err
}

func browse(r *request) error {
	all, err := r.messages()
	if err != nil {
		return err
	}
	filter, err := selector.Compile(r.query.Get("selector"))
	if err != nil {
		return fmt.Errorf("%w: %w", broker.ErrSelector, err)
	}
	searching := r.query.Get("search") != ""
	return replyStream(r, all,
		func(m broker.Browsed) bool {
			if matches := filter.Matches(m.Message); !matches || !searching {
				return matches
			}
			body, _ := m.Content() // one that is unreadable is found by its id
			return r.matches(string(body), m.ID.String(), m.CorrelationID)
		},
		func(m broker.Browsed) Message { return viewOf(m, previewBytes) })
}

func (r *request) findMessage() (broker.Browsed, error) {
	all, err := r.messages()
	if err != nil {
		return broker.Browsed{}, err
	}
	id := r.query.Get("id")
	for m, err := range all {
		if err != nil || m.ID.String() == id {
			return m, err
		}
		if err := r.Context().Err(); err != nil {
			return m, err
		}
	}
	return broker.Browsed{}, refuse(http.StatusNotFound, "message %q is not there; it may have been consumed", id)
}

func viewMessage(r *request) error {
	m, err := r.findMessage()
	if err != nil {
		return err
	}
	view := viewOf(m, viewBytes)
	view.Properties = propertiesOf(m.Message)
	return r.reply(view)
}

func downloadBody(r *request) error {
	m, err := r.findMessage()
	if err != nil {
		return err
	}
	body, err := m.Content()
	if err != nil {
		return refuse(http.StatusUnprocessableEntity, "the body does not decode: %w", err)
	}
	r.w.Header().Set("Content-Type", "application/octet-stream")
	r.w.Header().Set("Content-Disposition", `attachment; filename="message.bin"`)
	_, _ = r.w.Write(body) // a client that has left cannot be told
	return nil
}
