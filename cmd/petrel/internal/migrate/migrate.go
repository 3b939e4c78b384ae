// Package migrate moves the queues, durable subscriptions and scheduled jobs of one running broker to
// another. Messages arrive unchanged and in order, each exactly once however often a run is interrupted.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/petrel/petrel/internal/uri"
	wire "github.com/petrel/petrel/internal/wire/openwire"
)

const (
	// quiet is how long a broker must be silent before it is asked whether it has more.
	quiet      = 200 * time.Millisecond
	answerWait = 2 * time.Minute
)

// Broker is an OpenWire address and a login.
type Broker struct{ URL, User, Password string }

// Plan says what to move.
type Plan struct {
	From, To Broker
	// Queues are names or wildcards. With none, the whole broker is meant.
	Queues []string
	// Batch is the most messages in one transaction.
	Batch int
	// DryRun only logs in to the target, and reports what it can see of the source without taking a message.
	DryRun bool
	// Progress is told of each batch that is safe at the target.
	Progress func(Count)
}

type migration struct {
	Plan
	tally
	source *link
	target *target
	// emptied is the backlogs, as markers name them, of which the source has nothing left.
	emptied map[string]bool
}

// obstacle is a reason to leave one thing and go on with the others.
type obstacle struct{ error }

var (
	errNotPetrel = obstacle{errors.New("only a current Petrel can take it")}
	errOneBroker = errors.New("the source and the target are one broker")
	errLinked    = errors.New("a network connector between the two brokers must be removed, and its broker restarted, before you migrate")
)

// Run moves what it can. The report is true even if there is an error.
func Run(ctx context.Context, plan Plan) (Report, error) {
	m := &migration{Plan: plan, emptied: map[string]bool{}}
	err := m.run(ctx)
	return m.report(), err
}

func (m *migration) connect(ctx context.Context, to Broker) (*link, error) {
	if m.DryRun {
		return connect(ctx, to, "")
	}
	return connectAlone(ctx, to)
}

func (m *migration) run(ctx context.Context) (err error) {
	m.source, err = m.connect(ctx, m.From)
	if err != nil {
		return err
	}
	defer m.source.close()
	to, err := m.connect(ctx, m.To)
	if err != nil {
		return err
	}
	defer to.close()
	if !to.isPetrel {
		m.notes = append(m.notes, "the target is not a current Petrel, so it applies its plugins and routes to what arrives")
	}
	found, err := m.source.survey()
	if isRefusal(err) && len(m.Queues) > 0 {
		found = survey{}
	} else if err != nil {
		return err
	}
	if _, _, err := found.choose(m.Queues); err != nil {
		return err
	}
	if slices.Contains(found.clientIDs, string(to.id)) { // only a dry run gets this far
		return errOneBroker
	}
	if err := m.checkUnlinked(found, to); m.DryRun && errors.Is(err, errLinked) {
		m.notes = append(m.notes, err.Error())
	} else if err != nil {
		return err
	}
	if m.DryRun {
		m.target = &target{link: to}
		return m.moveAll(ctx, found)
	}
	m.target, err = openTarget(to)
	if err != nil {
		return fmt.Errorf("keep progress in the target's queue %s: %w", ProgressQueue, err)
	}
	if err := m.moveAll(ctx, found); err != nil {
		return err
	}
	if err := m.target.finish(func(mark marker) bool { return mark.Source == m.sourceName() && m.emptied[mark.Queue] }); err != nil {
		return err
	}
	return m.listLatecomers(found)
}

// checkUnlinked refuses a link even while it is down. Once it was up, the migration's consumer
// would draw each moved message back, and a link drops one that it has carried before.
func (m *migration) checkUnlinked(found survey, to *link) error {
	if found.isLinkedTo(to.name()) {
		return errLinked
	}
	for asked, other := range map[*link]*link{to: m.source, m.source: to} {
		if !asked.isPetrel {
			continue
		}
		err := asked.call(&wire.ControlCommand{Command: wire.CheckUnlinked + other.name()})
		if refused, ok := errors.AsType[refusal](err); ok {
			return fmt.Errorf("%w: on broker %q, %s", errLinked, asked.name(), refused.Message)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// moveAll moves the jobs after the backlogs, so that one which fires at the target finds its subscribers there.
func (m *migration) moveAll(ctx context.Context, found survey) error {
	if err := m.moveBacklogs(ctx, found); err != nil || len(m.Queues) > 0 {
		return err
	}
	hadJobs, err := m.moveJobs()
	if err := m.leaveIfBlocked(scheduledKind, "any", err); err != nil {
		return err
	}
	if len(m.moved[scheduledKind]) > 0 && !m.source.isPetrel {
		m.notes = append(m.notes, "ActiveMQ does not show a job's message id or JMSType, so a moved job has a new id and no type; petrel import keeps both")
	}
	if hadJobs && !m.DryRun { // some may have fired meanwhile
		found, err = m.source.survey()
		if err != nil {
			return err
		}
		if err := m.moveBacklogs(ctx, found); err != nil {
			return err
		}
	}
	prepared, err := m.source.preparedTransactions()
	if prepared > 0 {
		m.leave(transactionKind, "prepared XA transactions", fmt.Sprintf("%d in doubt; let their manager finish them, and migrate again", prepared))
	}
	return m.leaveIfBlocked(transactionKind, "any", unlisted(err))
}

func (m *migration) moveBacklogs(ctx context.Context, found survey) error {
	m.forgetLeft(queueKind, subscriptionKind)
	queues, unmatched, err := found.choose(m.Queues)
	if err != nil {
		return err
	}
	for _, pattern := range unmatched {
		m.leave(queueKind, pattern, "the source has no such queue")
	}
	for _, name := range queues {
		if err := m.leaveIfBlocked(queueKind, name, m.moveQueue(name, found.isConsumed(name))); err != nil {
			return err
		}
	}
	if len(m.Queues) > 0 {
		return nil
	}
	return m.moveSubscriptions(ctx, found)
}

func (m *migration) sourceName() string { return uri.Redact(m.From.URL) }

func (m *migration) count(kind, name string, messages int) {
	if total := m.add(kind, name, messages); !m.DryRun {
		m.Progress(total)
	}
}

// leaveIfBlocked lists a thing that an obstacle or a broker's refusal keeps at the source, and returns any other error.
func (m *migration) leaveIfBlocked(kind, name string, err error) error {
	if _, blocked := errors.AsType[obstacle](err); blocked || isRefusal(err) {
		m.leave(kind, name, err.Error())
	} else if err != nil {
		return fmt.Errorf("%s %s: %w", kind, name, err)
	}
	return nil
}

// unlisted explains an error in listing. What cannot be listed may be there, so it counts as left.
func unlisted(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the source would not list them: %w", err)
}
