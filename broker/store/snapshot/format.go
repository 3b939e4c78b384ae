// Package snapshot writes and reads the whole of a store as JSON Lines, in one
// format for every engine: a backup, a restore, or a move between stores.
package snapshot

import (
	"encoding/json"
	"hash/crc32"
	"unicode/utf8"

	"github.com/petrel/petrel/broker/store"
)

const (
	formatName = "petrel-store"
	version    = 1
)

// Totals counts what a snapshot holds. A message in several lists counts once.
type Totals struct {
	Lists    int64 `json:"lists"`
	Messages int64 `json:"messages"`
	Values   int64 `json:"values"`
}

// header is the first line.
type header struct {
	Format   string       `json:"format"`
	Version  int          `json:"version"`
	LastSeq  uint64       `json:"lastSeq"`
	LastList store.ListID `json:"lastList"`
}

// line is any later line, with one field set. Lists come before their messages,
// and End is last.
type line struct {
	List    *list    `json:"list,omitempty"`
	Message *message `json:"message,omitempty"`
	Value   *value   `json:"value,omitempty"`
	End     *Totals  `json:"end,omitempty"`
}

var kindNames = map[store.ListKind]string{store.Queue: "queue", store.Subscription: "subscription", store.Schedule: "schedule"}

type list struct {
	ID          store.ListID `json:"id"`
	Kind        string       `json:"kind"`
	Destination text         `json:"destination,omitempty"`
	ClientID    text         `json:"clientId,omitempty"`
	Name        text         `json:"name,omitempty"`
	Selector    text         `json:"selector,omitempty"`
	Extra       []byte       `json:"extra,omitempty"`
}

type message struct {
	Seq      uint64         `json:"seq"`
	Band     uint8          `json:"band"`
	Lists    []store.ListID `json:"lists"`
	Deadline int64          `json:"deadline,omitempty"`
	payload
}

type value struct {
	Space string `json:"space"`
	Name  text   `json:"name"`
	payload
}

type payload struct {
	CRC32 uint32 `json:"crc32"`
	Data  []byte `json:"data"`
}

func newPayload(data []byte) payload { return payload{crc32.ChecksumIEEE(data), data} }

func (p payload) intact() bool { return p.CRC32 == crc32.ChecksumIEEE(p.Data) }

// text is a JSON string or, since JSON would change bytes that are not UTF-8, a rawText.
type text string

type rawText struct {
	Base64 []byte `json:"base64"`
}

func (t text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(rawText{[]byte(t)})
}

func (t *text) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var raw rawText
	err := json.Unmarshal(data, &raw)
	*t = text(raw.Base64)
	return err
}
