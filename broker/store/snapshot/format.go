// Package snapshot writes and reads the whole of a store as JSON Lines, in one
// format for every engine: a backup, a restore, or a move between stores.
//
// The first line has the version and the origin. Lists, messages and values follow,
// each with a checksum of all its fields, and then their totals.
package snapshot

import (
	"encoding/json"
	"hash/crc32"
	"slices"
	"unicode/utf8"

	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/internal/batchcodec"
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
	Origin   Origin       `json:"origin,omitzero"`
}

// line is any later line, with one field set besides the checksum. Lists come before their messages,
// and End is last.
type line struct {
	List    *list    `json:"list,omitempty"`
	Message *message `json:"message,omitempty"`
	Value   *value   `json:"value,omitempty"`
	End     *Totals  `json:"end,omitempty"`
	CRC32   uint32   `json:"crc32,omitempty"`
}

var kindNames = []string{store.Queue: "queue", store.Subscription: "subscription", store.Schedule: "schedule"}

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
	Data     []byte         `json:"data"`
}

type value struct {
	Space string `json:"space"`
	Name  text   `json:"name"`
	Data  []byte `json:"data"`
}

// op returns what a line adds to a store. The end adds nothing, and has no kind.
func (l line) op() store.Op {
	switch {
	case l.List != nil:
		return store.Op{Kind: store.PutList, List: &store.List{
			ID: l.List.ID, Kind: store.ListKind(max(slices.Index(kindNames, l.List.Kind), 0)), Destination: string(l.List.Destination),
			ClientID: string(l.List.ClientID), Name: string(l.List.Name), Selector: string(l.List.Selector), Extra: l.List.Extra,
		}}
	case l.Message != nil:
		return store.Op{
			Kind: store.AddMessage, Key: store.Key{Band: l.Message.Band, Seq: l.Message.Seq},
			Message: &store.Message{Lists: l.Message.Lists, Body: l.Message.Data, Deadline: l.Message.Deadline},
		}
	case l.Value != nil:
		return store.Op{Kind: store.PutValue, Value: &store.Value{Space: l.Value.Space, Name: string(l.Value.Name), Data: l.Value.Data}}
	}
	return store.Op{}
}

// checksum covers all that a line says, however its JSON is laid out.
func checksum(op store.Op) uint32 {
	_, data, _ := batchcodec.Payload(&op)
	return crc32.Update(crc32.ChecksumIEEE(batchcodec.AppendOp(nil, &op)), crc32.IEEETable, data)
}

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
