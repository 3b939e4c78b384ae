package migrate

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/petrel/petrel/internal/wellknown"
	wire "github.com/petrel/petrel/internal/wire/openwire"
	"github.com/petrel/petrel/internal/wire/primitive"
)

var schedulerManagement = wire.Destination{Kind: wire.CodeTopic, Name: wellknown.SchedulerTopic}

// job is a scheduled message as a broker shows it: with the properties that first scheduled
// it, but not its next time or its repeats so far. ActiveMQ also hides its message id, JMSType and delivery mode.
type job struct {
	*wire.Message
	id, cron              string
	delay, period, repeat int64
}

func jobOf(shown *wire.Message) job {
	text := func(name string) string {
		if value, _ := primitive.Lookup(shown.Properties, name); value != nil {
			return strings.TrimSpace(fmt.Sprint(value))
		}
		return ""
	}
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(text(name), 10, 64) // the target refuses one that is not a number
		return n
	}
	m := *shown
	m.Destination, m.OriginalDestination = m.OriginalDestination, wire.Destination{}
	if text(wellknown.ActionUnchanged) == "" {
		m.Type, m.Persistent = "", true
	} else {
		m.Expiration = number(wellknown.ActionUnchanged)
		m.Properties, _ = primitive.Merge(m.Properties, nil, wellknown.ActionUnchanged) // Petrel has just encoded them
	}
	return job{
		&m, text(wellknown.JobID), text(wellknown.ScheduledCron),
		number(wellknown.ScheduledDelay), number(wellknown.ScheduledPeriod), number(wellknown.ScheduledRepeat),
	}
}

// isFirstTurn reports whether a series is due when its timestamp says that it starts, to within half a period.
func (j job) isFirstTurn(due int64) bool {
	late := due - j.Timestamp - cmp.Or(j.delay, j.period)
	return max(late, -late) <= max(j.period, imminent)/2
}

// schedule is a source's scheduler, and a temporary queue for its answers.
type schedule struct {
	link     *link
	producer wire.ProducerID
	answers  *inbox
	// ahead is how far the source's clock is ahead of this one, in ms.
	ahead int64
	// probe is the job of countHidden, as it was last shown.
	probe job
}

// now is the source's time, in Unix ms.
func (s *schedule) now() int64 { return time.Now().UnixMilli() + s.ahead }

func openSchedule(l *link) (s *schedule, err error) {
	s = &schedule{link: l, producer: l.newProducerID()}
	answers := wire.Destination{Kind: wire.CodeTempQueue, Name: fmt.Sprint(l.id, ":", l.next())}
	if err := l.call(&wire.DestinationInfo{ConnectionID: l.id, Destination: answers}, &wire.ProducerInfo{ProducerID: s.producer}); err != nil {
		return nil, err
	}
	s.answers, err = l.subscribe(wire.ConsumerInfo{Destination: answers, PrefetchSize: browsePrefetch})
	return s, err
}

func (s *schedule) message(to wire.Destination, properties map[string]any) *wire.Message {
	encoded, _ := primitive.EncodeMap(properties) // they are strings
	return &wire.Message{
		Kind: wire.CodePlainMessage, ProducerID: s.producer, Destination: to, ReplyTo: s.answers.info.Destination, Properties: encoded,
		MessageID: wire.MessageID{ProducerID: s.producer, ProducerSequenceID: s.link.next()},
	}
}

// browse visits the jobs that are next due from one time to another, both included. Visit may not browse.
func (s *schedule) browse(from, to int64, visit func(job) error) error {
	request := s.message(schedulerManagement, map[string]any{
		wellknown.SchedulerAction: "BROWSE", wellknown.ActionUnchanged: "true",
		wellknown.ActionStartTime: strconv.FormatInt(from, 10), wellknown.ActionEndTime: strconv.FormatInt(to, 10),
	})
	end, asked := s.message(s.answers.info.Destination, nil), time.Now().UnixMilli()
	if err := s.link.call(request, end); err != nil {
		return err
	}
	for {
		m, err := s.answers.take(answerWait)
		if err != nil {
			return err
		}
		if err := s.answers.release(m); err != nil {
			return err
		}
		switch shown := jobOf(m); {
		case m.MessageID.String() == end.MessageID.String():
			if m.BrokerInTime > 0 {
				s.ahead = m.BrokerInTime - asked
			}
			return nil
		case shown.Destination == s.answers.info.Destination:
			s.probe = shown
		case shown.id == "" || strings.HasPrefix(shown.Destination.Name, linkPrefix): // a probe, with no scheduler or of a killed run
		default:
			if err := visit(shown); err != nil {
				return err
			}
		}
	}
}

// countHidden returns how many jobs ActiveMQ does not show. It drops the copy of one whose time to live has passed
// since it was sent, but numbers it first, so a job of one's own is shown with a number that rises by the count of all.
func (s *schedule) countHidden() (hidden int64, err error) {
	const tries, probeDelay = 3, "600000"
	if err := s.link.call(s.message(s.answers.info.Destination, map[string]any{wellknown.ScheduledDelay: probeDelay})); err != nil {
		return 0, err
	}
	// passed is the probe's last number, plus the jobs that were shown after it.
	var passed int64
	hidden = math.MaxInt64
	for try := 0; try <= tries && hidden > 0; try++ { // a job that fires meanwhile takes a number too
		var before, after int64
		s.probe = job{}
		err := s.browse(0, endOfTime, func(job) error {
			if s.probe.Message == nil {
				before++
			} else {
				after++
			}
			return nil
		})
		if err != nil || s.probe.Message == nil {
			return 0, err
		}
		number := s.probe.MessageID.ProducerSequenceID
		if try > 0 {
			hidden = min(hidden, number-1-before-passed)
		}
		passed = number + after
	}
	return hidden, s.remove([]job{s.probe})
}

// checkRemovable fails where Petrel would pass over the removal of a job, for want of permission.
func (s *schedule) checkRemovable(jobs []job) error {
	checked := map[wire.Destination]bool{}
	for _, j := range jobs {
		if !s.link.isPetrel || checked[j.Destination] {
			continue
		}
		checked[j.Destination] = true
		id := s.link.newProducerID()
		if err := s.link.call(&wire.ProducerInfo{ProducerID: id, Destination: j.Destination}, &wire.RemoveInfo{ObjectID: id}); err != nil {
			return fmt.Errorf("at the source: %w", err)
		}
	}
	return nil
}

func (s *schedule) remove(jobs []job) error {
	var requests []wire.Command
	for _, j := range jobs {
		requests = append(requests, s.message(schedulerManagement, map[string]any{wellknown.SchedulerAction: "REMOVE", wellknown.JobID: j.id}))
	}
	return s.link.call(requests...)
}
