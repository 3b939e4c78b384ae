package importer

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/importer/internal/source"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol/openwire"
	"github.com/petrel/petrel/broker/internal/schedule"
	"github.com/petrel/petrel/broker/store"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// progressEvery is how many messages are read between two reports of progress.
const progressEvery = 1024

// list is a queue or a durable subscription. It has no SeedList if Petrel cannot take it.
type list struct {
	*core.SeedList
	count *Count
}

type subscriber struct{ clientID, name string }

// copier turns ActiveMQ's contents into Petrel's.
type copier struct {
	seed          *core.Seed
	restorer      openwire.Restorer
	queues        map[string]list
	subscriptions map[subscriber]list
	counts        counts
	report        Report
}

// copyTo ends with any error that check returns.
func (a *ActiveMQ) copyTo(seed *core.Seed, check func() error) (Report, error) {
	c := &copier{
		seed: seed, queues: map[string]list{}, subscriptions: map[subscriber]list{}, counts: counts{},
		report: Report{Sources: a.sources, Notes: a.notes},
	}
	c.addLists(a.stores)
	var progress Progress
	for _, contents := range a.stores {
		progress.Total += contents.Count
	}
	if a.schedule != nil {
		progress.Total += a.schedule.Count()
	}
	counted := func(err error) error {
		progress.Done++
		if progress.Done%progressEvery == 0 {
			a.progress(progress)
		}
		return cmp.Or(err, check())
	}
	for _, contents := range a.stores {
		if err := contents.Messages(func(m *source.Message) error { return counted(c.addMessage(m)) }); err != nil {
			return Report{}, err
		}
	}
	if a.schedule != nil {
		if err := a.schedule.Jobs(func(job *source.Job) error { return counted(c.addJob(job)) }); err != nil {
			return Report{}, err
		}
	}
	seed.Finish()
	c.report.Destinations, c.report.Left = c.counts.split()
	return c.report, check()
}

func (c *copier) addLists(stores []*source.Contents) {
	prepared := map[wire.TransactionID]bool{} // each store of an mKahaDB has its part
	for _, contents := range stores {
		for _, name := range slices.Sorted(slices.Values(contents.Queues)) {
			c.queue(name)
		}
		for _, info := range slices.Backward(contents.Subscriptions) {
			c.addSubscription(info)
		}
		for _, id := range contents.Prepared {
			c.seed.AddPrepared(xidOf(id))
			prepared[id] = true
		}
	}
	c.report.Prepared = len(prepared)
}

func xidOf(id wire.TransactionID) core.XID {
	return core.XID{Format: id.FormatID, Global: id.GlobalTransactionID, Branch: id.BranchQualifier}
}

func (c *copier) queue(name string) list {
	l, known := c.queues[name]
	if !known {
		added, err := c.seed.AddQueue(address.Queue(name))
		l = list{added, c.counts.of(queueKind, name, err)}
		c.queues[name] = l
	}
	return l
}

func (c *copier) addSubscription(info *wire.SubscriptionInfo) {
	who := subscriber{info.ClientID, info.SubscriptionName}
	if _, known := c.subscriptions[who]; known {
		return
	}
	var added *core.SeedList
	durable, err := c.restorer.Durable(info)
	if err == nil {
		added, err = c.seed.AddSubscription(durable)
	}
	c.subscriptions[who] = list{added, c.counts.of(subscriptionKind, fmt.Sprintf("%s:%s on %s", who.clientID, who.name, durable.Topics.Name), err)}
	if err == nil {
		c.report.Subscriptions++
	}
}

func (c *copier) convert(stored *wire.Message) (*message.Message, error) {
	m, err := c.restorer.Message(stored)
	if err == nil && len(m.Properties) > 0 {
		err = primitive.CheckMap(m.Properties)
	}
	if err != nil {
		return nil, fmt.Errorf("message %s of %s: %w", stored.MessageID, stored.Destination.Name, err)
	}
	m.Priority = min(m.Priority, store.Bands-1)
	return m, nil
}

func (c *copier) addMessage(stored *source.Message) error {
	m, err := c.convert(stored.Message)
	if err != nil {
		return err
	}
	in := c.restorer.Address(stored.In)
	if m.Destination != in { // a queue of a virtual topic, in an old ActiveMQ
		m.OriginalDestination, m.Destination = cmp.Or(m.OriginalDestination, m.Destination), in
	}
	m.Persistent = true
	if stored.SentIn.Kind != 0 {
		c.seed.AddPreparedSend(xidOf(stored.SentIn), m)
		c.counts.of(preparedKind, in.String(), nil).Messages++
		c.report.Messages++
		return nil
	}
	var lists []*core.SeedList
	var withheld map[store.ListID]core.XID
	for _, holder := range stored.Holders {
		l := c.subscriptions[subscriber{holder.ClientID, holder.Name}]
		if in.IsQueue() {
			l = c.queue(in.Name)
		}
		if l.SeedList != nil && !l.Selects(m) {
			continue
		}
		l.count.Messages++
		if l.SeedList == nil {
			continue
		}
		lists = append(lists, l.SeedList)
		if holder.AckedIn.Kind != 0 {
			if withheld == nil {
				withheld = map[store.ListID]core.XID{}
			}
			withheld[l.ID] = xidOf(holder.AckedIn)
		}
	}
	if len(lists) == 0 {
		return nil
	}
	c.report.Messages++
	key := c.seed.AddMessage(m, stored.Prioritized, lists)
	for id, xid := range withheld {
		key.List = id
		c.seed.AddPreparedAck(xid, key)
	}
	return nil
}

func (c *copier) addJob(stored *source.Job) error {
	m, err := c.convert(stored.Message)
	if err != nil {
		return err
	}
	job, refusal := schedule.Parse(m, math.MaxInt32)
	c.counts.of(scheduledKind, m.Destination.String(), refusal).Messages++
	if refusal != nil {
		return nil //nolint:nilerr // it is in the report
	}
	m.Job = cmp.Or(job, new(message.Job))
	// The message has the schedule as it began. A series that a cron entry has started has no entry itself.
	m.Job.ID, m.Job.Cron, m.Job.Repeat = stored.ID, strings.TrimSpace(stored.Cron), stored.Repeat
	c.seed.AddJob(m, stored.Next)
	c.report.Jobs++
	return nil
}
