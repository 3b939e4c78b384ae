package broker

import (
	"context"
	"iter"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/broker/internal/protocol/network"
)

// coreAdmin is the Admin of one term. It translates the methods whose types differ from the core's.
type coreAdmin struct {
	*core.Core
	network *network.Network
}

func (a coreAdmin) Stats() Stats {
	stats := statsOf(a.Core.Stats())
	for _, link := range a.network.Links() {
		stats.Links = append(stats.Links, linkStatsOf(link))
	}
	return stats
}

func (a coreAdmin) Destinations() []DestinationStats {
	return convertAll(a.Core.Destinations(), destinationStatsOf)
}

func (a coreAdmin) Destination(of address.Address) (DestinationStats, bool) {
	stats, exists := a.Core.Destination(of)
	return destinationStatsOf(stats), exists
}

func (a coreAdmin) Subscriptions() []SubscriptionStats {
	return convertAll(a.Core.Subscriptions(), subscriptionStatsOf)
}

func (a coreAdmin) Subscription(clientID, name string) (SubscriptionStats, bool) {
	stats, exists := a.Core.Subscription(clientID, name)
	return subscriptionStatsOf(stats), exists
}

func (a coreAdmin) Connections() []ConnectionStats {
	return convertAll(a.Core.Connections(), connectionStatsOf)
}

func (a coreAdmin) Consumers(of address.Address) []AttachedConsumer {
	return convertAll(a.Core.Consumers(of), func(c core.AttachedConsumer) AttachedConsumer {
		return AttachedConsumer{consumerStatsOf(c.ConsumerStats), c.Connection.ID, c.Connection.User, c.Connection.RemoteAddress}
	})
}

func (a coreAdmin) Browse(s Selection) iter.Seq2[Browsed, error] {
	return convertEach(a.Core.Browse(s.internal()), func(seen core.Browsed) Browsed {
		return Browsed{Message: messageOf(seen.Message), Deliveries: seen.Deliveries, Seq: seen.Seq}
	})
}

func (a coreAdmin) Count(s Selection) (Count, error) {
	messages, upTo, err := a.Core.Count(s.internal())
	return Count{messages, upTo}, err
}

func (a coreAdmin) Publish(ctx context.Context, as Identity, messages ...*Message) error {
	for _, m := range messages {
		if err := m.checkBody(); err != nil {
			return err
		}
	}
	sent := convertAll(messages, (*Message).internal)
	if err := a.Core.Publish(ctx, identityForCore(as), sent...); err != nil {
		return err
	}
	for i, m := range messages {
		m.ID, m.Timestamp = messageIDOf(sent[i].ID), sent[i].Timestamp
	}
	return nil
}

func (a coreAdmin) Delete(s Selection) (int, error) { return a.Core.Delete(s.internal()) }
func (a coreAdmin) Retry(s Selection) (int, error)  { return a.Core.Retry(s.internal()) }

func (a coreAdmin) Move(from Selection, to address.Address) (int, error) {
	return a.Core.Move(from.internal(), to)
}

func (a coreAdmin) Loss(what Removable) (Loss, error) {
	loss, err := a.Core.Loss(core.Removable(what))
	return Loss(loss), err
}

func (a coreAdmin) Remove(what Removable, check func(Loss) error) error {
	return a.Core.Remove(core.Removable(what), func(loss core.Loss) error { return check(Loss(loss)) })
}

func (a coreAdmin) Jobs() iter.Seq2[Job, error] { return convertEach(a.Core.Jobs(), jobOf) }

func (a coreAdmin) Job(id string) (Job, bool, error) {
	job, found, err := a.Core.Job(id)
	if !found {
		return Job{}, false, err
	}
	return jobOf(job), true, err
}

func (a coreAdmin) RemoveJobs(id string, match func(Job) bool) (int, error) {
	return a.Core.RemoveJobs(id, accepting(match, jobOf))
}

func (a coreAdmin) Authenticate(credentials Credentials) (Identity, error) {
	who, err := a.Core.Authenticate(core.Credentials(credentials))
	wrapped, _ := who.(coreIdentity) // zero on a broker without users
	return wrapped.Identity, err
}

func (a coreAdmin) SetFaults(f Faults) {
	faults := core.Faults{BeforeSend: accepting(f.BeforeSend, messageOf), StoreFull: f.StoreFull}
	if f.Published != nil {
		faults.Published = func(m *message.Message) { f.Published(messageOf(m)) }
	}
	if f.AtStep != nil {
		faults.AtStep = func(s core.Step) core.Cut { return core.Cut(f.AtStep(Step{StepKind(s.Kind), s.Destination, s.From})) }
	}
	a.Core.SetFaults(faults)
}

func (s Selection) internal() core.Selection {
	return core.Selection{
		Queue: s.Queue, ClientID: s.ClientID, Subscription: s.Subscription,
		Selector: s.Selector, IDs: s.IDs, Seqs: s.Seqs, UpTo: s.UpTo, Match: accepting(s.Match, messageOf), Limit: s.Limit,
	}
}

func jobOf(j core.Job) Job {
	return Job{ID: j.ID, Next: j.Next, Repeat: j.Repeat, Period: j.Period, Cron: j.Cron, Message: messageOf(j.Message)}
}

// accepting makes a caller's function, which may be nil, take the core's type.
func accepting[From, To, Result any](f func(To) Result, convert func(From) To) func(From) Result {
	if f == nil {
		return nil
	}
	return func(from From) Result { return f(convert(from)) }
}

func convertEach[From, To any](all iter.Seq2[From, error], convert func(From) To) iter.Seq2[To, error] {
	return func(yield func(To, error) bool) {
		for one, err := range all {
			var converted To
			if err == nil {
				converted = convert(one)
			}
			if !yield(converted, err) {
				return
			}
		}
	}
}
