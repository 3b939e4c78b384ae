package console

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/internal/selector"
	"github.com/petrel/petrel/internal/wellknown"
)

// How much of a body is in a list, and in the view of one message.
const (
	previewBytes = 200
	viewBytes    = 256 << 10
)

// Message is a stored message. Its times are Unix milliseconds, and 0 is none.
type Message struct {
	ID                  string          `json:"id"`
	Ref                 Ref             `json:"ref,omitempty"`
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
	Properties    map[string]string `json:"properties,omitempty"`
	PropertyTypes map[string]string `json:"propertyTypes,omitempty"`
	// CanManage and CanRetry say what the user who asked may do with it. Lists leave them out.
	CanManage bool `json:"canManage,omitempty"`
	CanRetry  bool `json:"canRetry,omitempty"`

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

func detailOf(m broker.Browsed) Message {
	view := viewOf(m, viewBytes)
	view.Properties, view.PropertyTypes = propertiesOf(m.Message)
	return view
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
	known, err := r.findSubscription(s)
	if err != nil {
		return selection, err
	}
	if !isSingle(known.Destination) { // it holds the messages of many topics
		selection.Match = func(m *broker.Message) bool { return r.need(m.Destination, ops...) == nil }
	}
	return selection, r.need(known.Destination, ops...)
}

func (r *request) findSubscription(s Source) (broker.SubscriptionStats, error) {
	known, exists := r.admin.Subscription(s.ClientID, s.Subscription)
	if !exists {
		return known, fmt.Errorf("%w: %s", broker.ErrNoSubscription, s.subject())
	}
	return known, nil
}

func (u user) readsMessagesOf(d broker.DestinationStats) bool {
	return u.may(read, d.Address) && (d.AlsoRead.IsZero() || u.may(read, d.AlsoRead))
}

func (r *request) source() Source {
	return Source{r.address("queue"), r.query.Get("clientId"), r.query.Get("subscription")}
}

// browse and findMessage filter the messages themselves, so that a search which
// finds nothing still notices that its client has left.
func browse(r *request) error {
	all, err := r.open(r.source(), read)
	if err != nil {
		return err
	}
	filter, err := selector.Compile(r.query.Get("selector"))
	if err != nil {
		return fmt.Errorf("%w: %w", broker.ErrSelector, err)
	}
	searching := r.query.Get("search") != ""
	return replyStream(r, r.admin.Browse(all),
		func(m broker.Browsed) bool {
			if matches := filter.Matches(m.Message); !matches || !searching {
				return matches
			}
			body, _ := m.Content() // one that is unreadable is found by its id
			return r.matches(string(body), m.ID.String(), m.CorrelationID)
		},
		func(m broker.Browsed) Message {
			view := viewOf(m, previewBytes)
			view.Ref = r.refOf(m.Seq)
			return view
		})
}

// findMessage finds the message with the query's ref, or else its id.
func (r *request) findMessage() (broker.Browsed, error) {
	wanted, id := Selection{Source: r.source(), All: true}, r.query.Get("id")
	if ref := r.query.Get("ref"); ref != "" {
		wanted.Refs = []Ref{Ref(ref)}
	}
	chosen, err := r.choose(wanted, read)
	if err != nil {
		return broker.Browsed{}, err
	}
	for m, err := range r.admin.Browse(chosen) {
		if err != nil || wanted.Refs != nil || m.ID.String() == id {
			return m, err
		}
		if err := r.Context().Err(); err != nil {
			return m, err
		}
	}
	return broker.Browsed{}, refuse(http.StatusNotFound, "the message is not there; it may have been consumed")
}

func viewMessage(r *request) error {
	m, err := r.findMessage()
	if err != nil {
		return err
	}
	view := detailOf(m)
	view.Ref, view.CanManage = r.refOf(m.Seq), r.manages(m.Destination)
	view.CanRetry = m.Property(wellknown.DeadLetterCause) != nil && r.mayRetry(m.Destination, m.OriginalDestination)
	return r.reply(view)
}

func downloadBody(r *request) error {
	if id := r.query.Get("job"); id != "" {
		job, err := r.findJob(id)
		if err != nil {
			return err
		}
		return r.replyBody(job.Message)
	}
	m, err := r.findMessage()
	if err != nil {
		return err
	}
	return r.replyBody(m.Message)
}

func (r *request) replyBody(m *broker.Message) error {
	body, err := m.Content()
	if err != nil {
		return refuse(http.StatusUnprocessableEntity, "the body does not decode: %w", err)
	}
	r.w.Header().Set("Content-Type", "application/octet-stream")
	r.w.Header().Set("Content-Disposition", `attachment; filename="message.bin"`)
	_, _ = r.w.Write(body) // a client that has left cannot be told
	return nil
}
