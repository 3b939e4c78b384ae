// Package schedule keeps scheduled messages: it reads a job from a message's
// properties, stores it, knows which is due next and says what a firing does.
// Times are Unix ms. Its caller does the locking, and has the clock.
package schedule

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"

	"github.com/petrel/petrel/broker/internal/message"
	"github.com/petrel/petrel/internal/wellknown"
)

// The properties that schedule a message.
const (
	DelayProperty  = wellknown.ScheduledDelay
	PeriodProperty = wellknown.ScheduledPeriod
	RepeatProperty = wellknown.ScheduledRepeat
	CronProperty   = wellknown.ScheduledCron
	IDProperty     = wellknown.JobID
)

const (
	maxCronLength = 1024
	// maxDelay is a thousand years in ms, so that adding it to a time cannot overflow.
	maxDelay = 1000 * 365 * 24 * 60 * 60 * 1000
)

// Parse reads a message's schedule, which is nil if it is to go at once.
func Parse(m *message.Message, maxRepeats int) (*message.Job, error) {
	if !m.Mentions(wellknown.ScheduledPrefix) {
		return nil, nil
	}
	cronText := m.Property(CronProperty)
	if cronText == nil && m.Property(DelayProperty) == nil && m.Property(PeriodProperty) == nil {
		return nil, nil
	}
	j := new(message.Job)
	for _, field := range []struct {
		name        string
		into        *int64
		least, most int64
	}{
		{DelayProperty, &j.Delay, 0, maxDelay},
		{PeriodProperty, &j.Period, 0, maxDelay},
		{RepeatProperty, &j.Repeat, math.MinInt64, int64(maxRepeats)},
	} {
		n, err := WholeNumber(m, field.name)
		switch {
		case err != nil:
			return nil, err
		case n < field.least:
			return nil, fmt.Errorf("%s is %d, and must not be negative", field.name, n)
		case n > field.most:
			return nil, fmt.Errorf("%s is %d, and may be %d at most", field.name, n, field.most)
		}
		*field.into = n
	}
	if j.Repeat < 0 && j.Period == 0 {
		return nil, fmt.Errorf("repeating for ever needs an %s", PeriodProperty)
	}
	if cronText != nil {
		j.Cron = strings.TrimSpace(fmt.Sprint(cronText))
	}
	if j.Cron != "" {
		if _, err := nextTick(j.Cron, time.Now().UnixMilli()); err != nil {
			return nil, fmt.Errorf("%s: %w", CronProperty, err)
		}
		if j.Repeat < 0 {
			return nil, fmt.Errorf("each tick of %s would start a series that never ends", CronProperty)
		}
	}
	j.Recurs = j.Repeat != 0 || j.Cron != ""
	return j, nil
}

// WholeNumber reads a property that is given as an integer or as text. A missing one is 0.
func WholeNumber(m *message.Message, name string) (int64, error) {
	switch value := m.Property(name).(type) {
	case nil:
		return 0, nil
	case int8, int16, int32, int64, string:
		if n, err := strconv.ParseInt(strings.TrimSpace(fmt.Sprint(value)), 10, 64); err == nil {
			return n, nil
		}
	}
	return 0, fmt.Errorf("%s must be a whole number, not %.40q", name, fmt.Sprint(m.Property(name)))
}

// nextTick returns the first time after now that a cron entry names, in the broker's time zone.
func nextTick(entry string, now int64) (int64, error) {
	if len(entry) > maxCronLength || len(strings.Fields(entry)) != 5 {
		return 0, fmt.Errorf("%.40q must have five fields: minute, hour, day, month and weekday", entry)
	}
	ticks, err := cron.ParseStandard(entry)
	if err != nil {
		return 0, err
	}
	next := ticks.Next(time.UnixMilli(now))
	if next.IsZero() {
		return 0, fmt.Errorf("%q never comes", entry)
	}
	return next.UnixMilli(), nil
}

// FirstDue returns when a job that starts now fires first.
func FirstDue(j *message.Job, now int64) int64 {
	wait := j.Delay
	if wait == 0 && j.Cron == "" {
		wait = j.Period
	}
	if j.Cron == "" {
		return now + wait
	}
	tick, err := nextTick(j.Cron, now)
	if err != nil { // it parsed before, so no more ticks are in sight
		return now + maxDelay
	}
	if j.Repeat != 0 { // the series that the tick starts does the waiting
		return tick
	}
	return tick + wait
}
