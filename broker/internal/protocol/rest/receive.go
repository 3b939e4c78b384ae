package rest

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol/payload"
	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// longestWait is the default and the limit of readTimeout.
const longestWait = 20 * time.Second

// receiver is a consumer without prefetch, on a connection of its own.
type receiver struct {
	conn     *core.Conn
	consumer *core.Consumer
	woken    chan struct{}
	// ready is what arrived for a request that had stopped waiting.
	ready []core.Event
	ended error

	// Under the Handler's lock, for a subscription that outlives its request.
	busy   bool
	expiry *time.Timer
}

func (h *Handler) newReceiver(r *request, options core.ConsumerOptions) (*receiver, error) {
	rc := &receiver{woken: make(chan struct{}, 1)}
	rc.conn = h.core.Open(func() {
		select {
		case rc.woken <- struct{}{}:
		default:
		}
	})
	err := rc.conn.Login(r.login)
	if err == nil {
		rc.consumer, err = rc.conn.Subscribe(options)
	}
	if err != nil {
		rc.close()
		return nil, err
	}
	return rc, nil
}

func (rc *receiver) close() { rc.conn.Close(core.SeenNone) }

// next returns a delivery, or nil if there is none in time.
func (rc *receiver) next(ctx context.Context, wait time.Duration) (*core.Event, error) {
	rc.take()
	if len(rc.ready) == 0 && rc.ended == nil {
		rc.consumer.Pull(wait)
	}
	for drained := false; len(rc.ready) == 0 && rc.ended == nil && !drained; {
		select {
		case <-rc.woken:
			drained = rc.take()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if rc.ended != nil || len(rc.ready) == 0 {
		return nil, rc.ended
	}
	delivery := rc.ready[0]
	rc.ready = append([]core.Event(nil), rc.ready[1:]...)
	return &delivery, nil
}

func (rc *receiver) take() (drained bool) {
	for _, event := range rc.conn.Take(nil) {
		switch event.Kind {
		case core.Delivery:
			rc.ready = append(rc.ready, event)
		case core.Drained:
			drained = true
		case core.Closed, core.ConsumerClosed:
			rc.ended = event.Err
		}
	}
	return drained
}

// discardUnless gives up the deliveries that were made to an earlier login, and that this one may not read.
func (rc *receiver) discardUnless(mayRead func(address.Address) bool) {
	rc.take()
	rc.ready = slices.DeleteFunc(rc.ready, func(delivery core.Event) bool {
		if mayRead(delivery.Message.Destination) {
			return false
		}
		_ = rc.consumer.Settle(core.Settlement{Last: core.Ref{Seq: delivery.Seq}, Single: true}) // it fails only if the consumer has ended
		return true
	})
}

func (h *Handler) receive(w http.ResponseWriter, r *request) error {
	destination, err := r.destination()
	if err != nil {
		return err
	}
	wait, err := r.readTimeout()
	if err != nil {
		return err
	}
	rc, release, err := h.receiverFor(w, r, core.ConsumerOptions{Destination: destination, Selector: r.Header.Get("selector")})
	if err != nil {
		return err
	}
	defer release()
	delivery, err := rc.next(r.Context(), wait)
	if err != nil {
		return err
	}
	if delivery == nil {
		w.WriteHeader(http.StatusNoContent)
		return nil
	}

	settlement := core.Settlement{Last: core.Ref{Seq: delivery.Seq}, Single: true}
	body, form, err := payload.Of(delivery.Message)
	if err != nil {
		err = refuse(http.StatusInternalServerError, "the body of message %s cannot be read: %w", delivery.Message.ID, err)
		settlement.Outcome, settlement.Cause = core.Poisoned, err.Error()
	} else if r.Context().Err() != nil {
		settlement.Outcome = core.Released
	} else if r.respond(w, delivery.Message, body, form) != nil {
		settlement.Outcome = core.Failed
	}
	_ = rc.consumer.Settle(settlement) // if it fails, the message comes again
	rc.take()                          // which tells the core that the last events are written
	return err
}

// readTimeout is in the terms of Pull.
func (r *request) readTimeout() (time.Duration, error) {
	if !r.parameters.Has("readTimeout") {
		return longestWait, nil
	}
	millis, err := strconv.ParseInt(r.parameters.Get("readTimeout"), 10, 64)
	switch {
	case err != nil:
		return 0, refuse(http.StatusBadRequest, "readTimeout must be milliseconds, not %q", r.parameters.Get("readTimeout"))
	case millis == 0:
		return -1, nil
	case millis < 0 || millis > longestWait.Milliseconds():
		return longestWait, nil
	}
	return time.Duration(millis) * time.Millisecond, nil
}

func (r *request) flag(name string) bool { return strings.EqualFold(r.parameters.Get(name), "true") }

// reservedHeader matches the headers that browsers, proxies or this API act on,
// which a message's sender must not be able to set.
var reservedHeader = regexp.MustCompile(`(?i)^((content|access-control|cross-origin|proxy|x-accel|x-content|x-frame|set-cookie|report).*|` +
	`id|destination|jmsxuserid|alt-svc|cache-control|clear-site-data|connection|date|expires|keep-alive|link|location|nel|refresh|` +
	`strict-transport-security|trailer|transfer-encoding|upgrade|vary|www-authenticate|x-sendfile)$`)

func (r *request) respond(w http.ResponseWriter, m *message.Message, body []byte, form payload.Form) error {
	header := w.Header()
	set := func(name, value string) {
		if !httpguts.ValidHeaderFieldValue(value) {
			value = url.PathEscape(value)
		}
		if value != "" {
			header[name] = []string{value} // Set would change the name's case
		}
	}
	_ = primitive.EachAsText(m.Properties, func(key, value []byte) { // the core has checked that they decode
		name := string(key)
		if !httpguts.ValidHeaderFieldName(name) || reservedHeader.MatchString(name) {
			name = "property-" + url.QueryEscape(name)
		}
		header[name] = []string{""}
		set(name, string(value))
	})
	set("destination", m.Destination.String())
	set("id", m.ID.String())
	set("JMSCorrelationID", m.CorrelationID)
	set("JMSReplyTo", m.ReplyTo.String())
	set("JMSType", m.Type)
	set(wellknown.GroupID, m.GroupID)
	set(wellknown.UserID, m.UserID)
	header.Set("Content-Type", r.contentType(body, form))
	header.Set("Content-Length", strconv.Itoa(len(body)))
	if _, err := w.Write(body); err != nil {
		return err
	}
	return http.NewResponseController(w).Flush()
}

func (r *request) contentType(body []byte, form payload.Form) string {
	switch {
	case r.flag("json"), form == payload.JSON:
		return "application/json"
	case r.flag("xml"), form == payload.Text && len(body) > 0 && body[0] == '<':
		return "application/xml; charset=utf-8"
	case form == payload.Bytes:
		return "application/octet-stream"
	}
	return "text/plain; charset=utf-8"
}
