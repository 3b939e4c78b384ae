package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/petrel/petrel/jms"
)

// A printer writes one message.
type printer func(*jms.Message) error

// format is how messages are printed.
type format struct{ JSON, Raw bool }

func (f *format) bind(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.JSON, "json", false, "Print a JSON object for each message, with its headers and properties.")
	cmd.Flags().BoolVar(&f.Raw, "raw", false, "Print each body exactly, with no newline after it.")
	cmd.MarkFlagsMutuallyExclusive("json", "raw")
}

func (f format) printer(out io.Writer) printer {
	if f.JSON {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		return func(m *jms.Message) error {
			view, err := viewOf(m)
			if err != nil {
				return err
			}
			return encoder.Encode(view)
		}
	}
	escape := !f.Raw && isTerminal(out)
	return func(m *jms.Message) error {
		text, err := bodyText(m.Body)
		if err != nil {
			return err
		}
		if escape {
			text = escapeControls(text)
		}
		if !f.Raw && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		_, err = io.WriteString(out, text)
		return err
	}
}

func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// escapeControls keeps a sender from giving orders to the receiver's terminal.
func escapeControls(text string) string {
	var safe strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			fmt.Fprintf(&safe, `\x%02x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// bodyText is a body's own bytes, or JSON for a map or a stream.
func bodyText(body jms.Body) (string, error) {
	value, err := bodyValue(body)
	if err != nil {
		return "", err
	}
	switch value := value.(type) {
	case nil:
		return "", nil
	case string:
		return value, nil
	case []byte:
		return string(value), nil
	}
	encoded, err := json.Marshal(jsonSafe(value))
	return string(encoded), err
}

func bodyValue(body jms.Body) (any, error) {
	switch body.Kind() {
	case jms.TextBody:
		return body.Text()
	case jms.BytesBody:
		return body.Bytes()
	case jms.ObjectBody:
		return body.Object()
	case jms.MapBody:
		return body.Map()
	case jms.StreamBody:
		return body.Stream()
	}
	return nil, nil
}

// messageView is a message in JSON. Bytes and object bodies are in base64.
type messageView struct {
	ID                  string          `json:"id"`
	Destination         jms.Destination `json:"destination"`
	OriginalDestination jms.Destination `json:"originalDestination,omitzero"`
	ReplyTo             jms.Destination `json:"replyTo,omitzero"`
	CorrelationID       string          `json:"correlationId,omitempty"`
	Type                string          `json:"type,omitempty"`
	GroupID             string          `json:"groupId,omitempty"`
	GroupSequence       int             `json:"groupSequence,omitempty"`
	UserID              string          `json:"userId,omitempty"`
	Persistent          bool            `json:"persistent"`
	Priority            int             `json:"priority"`
	DeliveryCount       int             `json:"deliveryCount"`
	Timestamp           time.Time       `json:"timestamp,omitzero"`
	Expiration          time.Time       `json:"expiration,omitzero"`
	ContentType         string          `json:"contentType,omitempty"`
	Properties          any             `json:"properties"`
	Kind                string          `json:"kind"`
	Body                any             `json:"body"`
}

func viewOf(m *jms.Message) (messageView, error) {
	body, err := bodyValue(m.Body)
	return messageView{
		ID: m.ID, Destination: m.Destination, OriginalDestination: m.OriginalDestination, ReplyTo: m.ReplyTo,
		CorrelationID: m.CorrelationID, Type: m.Type, GroupID: m.GroupID, GroupSequence: m.GroupSequence, UserID: m.UserID,
		Persistent: m.Persistent, Priority: m.Priority, DeliveryCount: m.DeliveryCount,
		Timestamp: jsonTime(m.Timestamp), Expiration: jsonTime(m.Expiration), ContentType: m.ContentType,
		Properties: jsonSafe(map[string]any(m.Properties)), Kind: m.Body.Kind().String(), Body: jsonSafe(body),
	}, err
}

// jsonTime cuts off at the last year that JSON can show. Java writes "never"
// as Long.MAX_VALUE now and then.
func jsonTime(t time.Time) time.Time {
	if last := time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC); t.After(last) {
		return last
	}
	return t.UTC()
}

// jsonSafe turns what JSON has no form for into strings: chars, NaN and infinity.
func jsonSafe(value any) any {
	switch v := value.(type) {
	case jms.Char:
		return string(rune(v))
	case float32:
		if f := float64(v); math.IsNaN(f) || math.IsInf(f, 0) {
			return jsonSafe(f)
		}
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return strconv.FormatFloat(v, 'g', -1, 64)
		}
	case map[string]any:
		safe := make(map[string]any, len(v))
		for key, item := range v {
			safe[key] = jsonSafe(item)
		}
		return safe
	case []any:
		safe := make([]any, len(v))
		for i, item := range v {
			safe[i] = jsonSafe(item)
		}
		return safe
	}
	return value
}
