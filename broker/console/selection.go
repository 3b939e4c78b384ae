package console

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
)

// Ref is a place in the order in which messages arrived. It tells a message from
// another copy with the same id, and is good until the broker restarts or fails over.
type Ref string

// term names the broker's term, since a later one may use the same seqs again.
func (r *request) term() string {
	if r.termName == "" {
		r.termName = strconv.FormatInt(r.admin.Stats().Started.UnixNano(), 36)
	}
	return r.termName
}

func (r *request) refOf(seq uint64) Ref { return Ref(r.term() + "." + strconv.FormatUint(seq, 10)) }

func (r *request) seqOf(ref Ref) (uint64, error) {
	term, number, _ := strings.Cut(string(ref), ".")
	seq, err := strconv.ParseUint(number, 10, 64)
	switch {
	case err != nil:
		return 0, badRequest("%q is not a ref that this API gave", ref)
	case term != r.term():
		return 0, refuse(http.StatusConflict, "the broker has restarted since these messages were listed; look at them again")
	}
	return seq, nil
}

// Selection chooses the messages to count, delete, move or retry. They must meet all
// the conditions given. To choose every message it must say All.
type Selection struct {
	Source
	IDs      []string `json:"ids,omitempty"`
	Refs     []Ref    `json:"refs,omitempty"`
	Selector string   `json:"selector,omitempty"`
	// Cause and Origin are those of a [DeadLetters] group.
	Cause  string          `json:"cause,omitempty"`
	Origin address.Address `json:"origin,omitzero"`
	// NoOrigin is for a group that has none.
	NoOrigin bool `json:"noOrigin,omitempty"`
	All      bool `json:"all,omitempty"`
	// UpTo leaves out the messages that arrived after a [Counted], and Limit is how many are chosen at most.
	UpTo  Ref  `json:"upTo,omitempty"`
	Limit *int `json:"limit,omitempty"`
}

// Counted is how many messages a [Selection] chooses now, those with a consumer included.
type Counted struct {
	Count int64 `json:"count"`
	UpTo  Ref   `json:"upTo"`
}

func (s Selection) check() error {
	switch {
	case s.IDs != nil && len(s.IDs) == 0, s.Refs != nil && len(s.Refs) == 0,
		!s.All && s.IDs == nil && s.Refs == nil && strings.TrimSpace(s.Selector) == "" && s.Cause == "" && s.Origin.IsZero():
		return badRequest(`choose messages with ids, refs, selector, cause or origin, or say "all": true`)
	case s.Limit != nil && *s.Limit < 1:
		return badRequest("limit must be 1 or more")
	}
	return nil
}

// choose checks that the user may do the operations, and translates a selection.
func (r *request) choose(s Selection, ops ...broker.Operation) (broker.Selection, error) {
	chosen, err := r.open(s.Source, ops...)
	if err != nil {
		return chosen, err
	}
	if err := s.check(); err != nil {
		return chosen, err
	}
	chosen.IDs, chosen.Limit, chosen.Selector = s.IDs, len(s.IDs), s.Selector
	if s.Limit != nil {
		chosen.Limit = *s.Limit
	}
	for _, ref := range s.Refs {
		seq, err := r.seqOf(ref)
		if err != nil {
			return chosen, err
		}
		chosen.Seqs = append(chosen.Seqs, seq)
	}
	if s.UpTo != "" {
		chosen.UpTo, err = r.seqOf(s.UpTo)
		if err != nil {
			return chosen, err
		}
		if chosen.UpTo == 0 { // nothing was counted, and to the broker 0 is no bound
			chosen.Seqs = []uint64{0}
		}
	}
	if s.NoOrigin || !s.Origin.IsZero() {
		chosen = narrowed(chosen, func(m *broker.Message) bool { return m.OriginalDestination == s.Origin })
	}
	if s.Cause != "" {
		chosen = narrowed(chosen, func(m *broker.Message) bool { return causeOf(m) == s.Cause })
	}
	return chosen, nil
}

func narrowed(s broker.Selection, also func(*broker.Message) bool) broker.Selection {
	before := s.Match
	s.Match = func(m *broker.Message) bool { return (before == nil || before(m)) && also(m) }
	return s
}

func count(r *request) error {
	var s Selection
	if err := r.decode(&s); err != nil {
		return err
	}
	chosen, err := r.choose(s, read)
	if err != nil {
		return err
	}
	counted, err := r.admin.Count(chosen)
	if err != nil {
		return err
	}
	return r.reply(Counted{counted.Messages, r.refOf(counted.UpTo)})
}
