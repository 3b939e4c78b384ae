package core

import (
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/store"
)

// These are the pipeline's former names. Each goes with its last caller.

func (p *pipeline) stage(op store.Op)                                 { p.Stage(op) }
func (p *pipeline) stageValue(v store.Value)                          { p.StageValue(v) }
func (p *pipeline) stageAdd(k store.Key, m *message.Message, d int64) { p.StageAdd(k, m, d) }
func (p *pipeline) stageArrival(a arrival)                            { p.StageArrival(a, a.msg) }
func (p *pipeline) needSync()                                         { p.NeedSync() }
func (p *pipeline) drain() error                                      { return p.unlockUntilApplied() }
func (p *pipeline) flush() error                                      { return p.unlockUntilSynced() }
func (p *pipeline) fits(size int64) bool                              { return p.Fits(size) }
func (p *pipeline) refreshUsage()                                     { p.RefreshUsage() }
func (p *pipeline) used() int64                                       { return p.Used() }
