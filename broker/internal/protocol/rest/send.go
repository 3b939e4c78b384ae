package rest

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"mime"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol/payload"
	"github.com/petrel/petrel/internal/wellknown"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// defaultPriority is ActiveMQ's for this API, one above JMS's.
const defaultPriority = 5

// formPattern tells a real form from text that curl -d merely labels as one.
var formPattern = regexp.MustCompile(`(^|&)(body=|action=unsubscribe(&|$))`)

func (h *Handler) post(w http.ResponseWriter, r *request) error {
	release, err := h.reserve(w, r)
	if err != nil {
		return err
	}
	defer release()
	m, err := h.readBody(w, r)
	if err != nil {
		return err
	}
	if r.parameters.Get("action") == "unsubscribe" && r.client() != "" {
		h.unsubscribe(r)
		return nil
	}
	m.Destination, err = r.destination()
	if err != nil {
		return err
	}
	m.Priority, m.Persistent, m.Timestamp = defaultPriority, true, h.core.Now().UnixMilli()
	properties := map[string]any{}
	for name, values := range r.parameters {
		if len(values) > 1 {
			return refuse(http.StatusBadRequest, "parameter %q is given more than once", name)
		}
		if err := applyParameter(m, properties, name, values[0]); err != nil {
			return refuse(http.StatusBadRequest, "%s must be %w, not %q", name, err, values[0])
		}
	}
	if len(properties) > 0 {
		m.Properties, err = primitive.EncodeMap(properties)
		if err != nil {
			return statusError{http.StatusBadRequest, err}
		}
	}
	if err := h.core.Publish(r.Context(), r.who, m); err != nil {
		return err
	}
	w.Header()["messageID"] = []string{m.ID.String()}
	_, _ = io.WriteString(w, "Message sent") // it is, whether or not the client hears
	return nil
}

// reserve waits for room for a large body, which must then arrive in good time.
func (h *Handler) reserve(w http.ResponseWriter, r *request) (release func(), err error) {
	const small, grace, bytesASecond = 512 << 10, 30 * time.Second, 256 << 10
	size := min(r.ContentLength, h.maxBody)
	if size < 0 { // chunked, so only reading tells
		start, err := io.ReadAll(io.LimitReader(r.Body, small+1))
		if err != nil {
			return nil, statusError{http.StatusBadRequest, err}
		}
		r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(start), r.Body))
		size = int64(len(start))
		if size > small {
			size = h.maxBody
		}
	}
	if size <= small {
		return func() {}, nil
	}
	if err := h.room.Acquire(r.Context(), size); err != nil {
		return nil, err
	}
	// net/http lifts the deadline once the body is read.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(grace + time.Duration(size/bytesASecond)*time.Second))
	return func() { h.room.Release(size) }, nil
}

// readBody returns a message with only its body, and adds a form's fields to
// the request's parameters.
func (h *Handler) readBody(w http.ResponseWriter, r *request) (*message.Message, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, h.maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, refuse(http.StatusRequestEntityTooLarge, "the body is larger than wireFormat.maxFrameSize, %d bytes", h.maxBody)
	} else if err != nil {
		return nil, statusError{http.StatusBadRequest, err}
	}
	mediaType, attributes, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if mediaType == "application/x-www-form-urlencoded" && formPattern.Match(body) {
		form, err := parseParameters(string(body))
		if err != nil {
			return nil, err
		}
		maps.Copy(r.parameters, form)
	}
	if r.parameters.Has("body") {
		body = []byte(r.parameters.Get("body"))
	}
	charset := strings.ToLower(attributes["charset"])
	switch {
	case mediaType == "application/octet-stream", charset == "" && !utf8.Valid(body):
		return &message.Message{Kind: message.BodyBytes, Body: body}, nil
	case !utf8.Valid(body), strings.HasPrefix(charset, "utf-16"):
		return nil, refuse(http.StatusUnsupportedMediaType, "text must be UTF-8, and this is not (charset=%s)", charset)
	}
	return &message.Message{Kind: message.BodyText, Body: payload.TextBody(body)}, nil
}

// applyParameter sets a header or a property. Its error says what was wanted.
func applyParameter(m *message.Message, properties map[string]any, name, value string) error {
	number, notNumber := strconv.ParseUint(strings.TrimSpace(value), 10, 62)
	switch name {
	case "destination", "type", "body":
	case "JMSCorrelationID":
		m.CorrelationID = value
	case "JMSType":
		m.Type = value
	case wellknown.GroupID:
		m.GroupID = value
	case "JMSReplyTo":
		if m.ReplyTo.UnmarshalText([]byte(value)) != nil {
			return errors.New("a destination such as " + address.Queue("replies").String())
		}
	case "JMSDeliveryMode":
		mode := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(value)), "-", "_")
		m.Persistent = mode == "persistent" || mode == "2"
		if !m.Persistent && mode != "non_persistent" && mode != "nonpersistent" && mode != "1" {
			return errors.New("persistent or non_persistent")
		}
	case "JMSPriority":
		m.Priority = uint8(number)
		if notNumber != nil || number > 9 {
			return errors.New("from 0 to 9")
		}
	case "JMSTimeToLive":
		if notNumber != nil {
			return errors.New("milliseconds")
		}
		if number > 0 {
			m.Expiration = m.Timestamp + int64(number)
		}
	case wellknown.GroupSequence:
		sequence, err := strconv.ParseInt(value, 10, 32)
		if err != nil {
			return errors.New("a whole number")
		}
		m.GroupSequence = int32(sequence)
	default:
		properties[name] = value
	}
	return nil
}
