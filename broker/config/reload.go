package config

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/internal/filestamp"
)

// settleTime is how long changed files must stand still before they are read, so that none is read half written.
const settleTime = 100 * time.Millisecond

// Reloader applies changes in a broker's files while it runs. Goroutines may share it.
type Reloader struct {
	broker *broker.Broker
	load   func() (*File, error)
	log    *slog.Logger
	// started is the file as it was at the start. Its realms are the ones in use.
	started File
	// reloaded tells Watch that the period may have changed.
	reloaded chan struct{}

	mu          sync.Mutex
	checkPeriod time.Duration
	// stamps are those of the files when they were last read, whether or not they were applied.
	stamps filestamp.Stamps
	// settings are those of the file that was last applied.
	settings []Setting
}

// NewReloader takes a broker, the file that it was made from, and a function that loads that file afresh.
func NewReloader(b *broker.Broker, started File, load func() (*File, error)) *Reloader {
	return &Reloader{
		broker: b, load: load, log: b.Config().Logger, started: started, reloaded: make(chan struct{}, 1),
		checkPeriod: started.CheckPeriod, stamps: started.stamps, settings: started.Settings,
	}
}

// Reload applies users, permissions, policies, virtual destinations and redeliveries, and returns
// the other settings that differ from those in use. After an error nothing has changed. It logs the outcome.
func (r *Reloader) Reload() (needRestart []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stamps = r.stamps.Now()
	next, err := r.load()
	if next != nil { // a refused file may name others, in which the mistake will be mended
		r.stamps = next.stamps
	}
	if err == nil {
		err = r.broker.Reconfigure(next.Broker.Messaging)
	}
	if err != nil {
		r.log.Error("the configuration was not reloaded, and nothing has changed", "why", err)
		return nil, fmt.Errorf("nothing has changed: %w", err)
	}
	r.checkPeriod = next.CheckPeriod
	r.replaceUsers(next)
	r.warnOfUnsupported(next.Settings)
	select {
	case r.reloaded <- struct{}{}:
	default:
	}
	needRestart = restartsFor(&r.started, next)
	if needRestart != nil {
		r.log.Warn("some changes need a restart", "settings", strings.Join(needRestart, "; "))
	}
	r.log.Info("configuration reloaded")
	return needRestart, nil
}

// warnOfUnsupported logs the settings that have no effect, unless the last file had them too.
func (r *Reloader) warnOfUnsupported(settings []Setting) {
	known := map[string]bool{}
	for _, s := range r.settings {
		known[s.Summary()] = s.Status == Unsupported
	}
	for _, s := range settings {
		if s.Status == Unsupported && !known[s.Summary()] {
			s.Warn(r.log)
		}
	}
	r.settings = settings
}

func (r *Reloader) replaceUsers(next *File) {
	if now, then := r.started.Realm, next.Realm; now != nil && then != nil {
		now.Replace(then)
		r.broker.ReviewLogins()
	}
	if now, then := r.started.web().Realm, next.web().Realm; now != nil && then != nil {
		now.Replace(then)
	}
}

// Watch keeps open connections in step with the users, and reloads when a
// runtimeConfigurationPlugin finds that a file has changed. It returns when ctx ends.
func (r *Reloader) Watch(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	if realm := r.started.Realm; realm != nil {
		watching.Go(func() { realm.Watch(ctx, r.broker.ReviewLogins) })
	}
	for {
		var due <-chan time.Time
		if period, _ := r.watched(); period > 0 {
			due = time.After(period)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.reloaded:
		case <-due:
			r.reloadIfChanged()
		}
	}
}

func (r *Reloader) watched() (time.Duration, filestamp.Stamps) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.checkPeriod, r.stamps
}

func (r *Reloader) reloadIfChanged() {
	_, read := r.watched()
	now := read.Now()
	if now.Equal(read) {
		return
	}
	time.Sleep(settleTime)
	if now.Equal(now.Now()) {
		_, _ = r.Reload() // it logs the outcome
	}
}

// web is the console's settings, which are zero if there are none.
func (f *File) web() Console {
	if f.Console == nil {
		return Console{}
	}
	return *f.Console
}

// restartsFor names the settings that differ and that a running broker cannot change.
func restartsFor(now, next *File) (names []string) {
	before, after := now.fixed(), next.fixed()
	for name, value := range before {
		if !reflect.DeepEqual(value, after[name]) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// fixed returns the settings that need a restart, under the names that a file gives them.
func (f *File) fixed() map[string]any {
	b, web, usage := &f.Broker, f.web(), f.Broker.Limits
	usage.ScheduleRepeats, usage.KeyWindow, usage.Consumers, usage.Producers = 0, 0, 0, 0
	return map[string]any{
		"brokerName":                       b.Name,
		"dataDirectory":                    b.DataDir,
		"persistenceAdapter":               f.Store,
		"transportConnectors":              []any{b.Connectors, b.Limits.Consumers, b.Limits.Producers},
		"networkConnectors":                []any{b.NetworkConnectors, b.ID, b.AdviseVirtualDemand},
		"sslContext":                       b.TLS,
		"systemUsage":                      usage,
		"maxSchedulerRepeatAllowed":        b.Limits.ScheduleRepeats,
		"keyWindow":                        b.Limits.KeyWindow,
		"schedulerSupport":                 b.NoScheduler,
		"advisorySupport":                  b.NoAdvisories,
		"populateJMSXUserID":               b.StampUser,
		"rejectDurableConsumers":           b.NoDurableSubscriptions,
		"offlineDurableSubscriberTimeout":  b.OfflineSubscriptionTimeout,
		"statisticsBrokerPlugin":           b.NoStatistics,
		"forcePersistencyModeBrokerPlugin": b.ForcePersistent,
		"timeStampingBrokerPlugin":         b.Restamp,
		"virtualSelectorCacheBrokerPlugin": b.SelectorCache,
		"whether clients must log in":      f.Realm == nil,
		"whether Jetty has users":          web.Realm == nil,
		"the console's address and key":    []any{web.Address, web.TLS},
		"the console's roles":              []any{web.Admins, web.Viewers},
		"the console's address filter":     web.filters,
	}
}
