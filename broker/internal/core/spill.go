package core

import (
	"cmp"
	"slices"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// spillGroup puts off the spills of backlogs that give way together. They do so one
// after another, but only the lists that are staged in a row share one body.
type spillGroup struct {
	gathering bool
	spills    []spill
}

// spill is a message on its way to one list of the temporary store.
type spill struct {
	key store.Key
	msg *message.Message
}

func (l *lane) spill(seq uint64, m *message.Message) {
	b := l.backlog
	if !b.inSpill {
		b.inSpill = true
		b.core.spill.Stage(store.Op{Kind: store.PutList, List: &store.List{ID: b.list, Kind: store.Queue}})
	}
	l.spilled++
	l.reads.spills++
	s := spill{store.Key{List: b.list, Band: l.band, Seq: seq}, m}
	if group := &b.core.spillGroup; group.gathering {
		group.spills = append(group.spills, s)
		return
	}
	b.core.stageSpill(s)
}

func (c *Core) stageSpill(s spill) { c.spill.StageAdd(s.key, s.msg, max(s.msg.Expiration, 0)) }

// stageSpillGroup ends the gathering, and stages each message with all its lists.
func (c *Core) stageSpillGroup() {
	spills := c.spillGroup.spills
	c.spillGroup = spillGroup{}
	slices.SortFunc(spills, func(a, b spill) int {
		return cmp.Or(cmp.Compare(a.key.Seq, b.key.Seq), cmp.Compare(a.key.Band, b.key.Band), cmp.Compare(a.key.List, b.key.List))
	})
	for _, s := range spills {
		c.stageSpill(s)
	}
}
