package console

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/internal/keystore"
)

// oldestWait is how long a scrape waits for the store to give the oldest messages. Later ones get the rest.
const oldestWait = 2 * time.Second

// metrics gathers afresh for each scrape, so that it shows only what its user may
// read. It writes Petrel's series as it goes: a registry would first hold them all
// in memory, and 100,000 destinations have a million.
func (c *Console) metrics(r *request) error {
	r.w.Header().Set("Content-Type", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
	var body io.Writer = r.w
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		r.w.Header().Set("Content-Encoding", "gzip")
		zipped, _ := gzip.NewWriterLevel(r.w, gzip.BestSpeed) // the level is valid
		defer zipped.Close()
		body = zipped
	}
	out := exposition{bufio.NewWriter(body)}
	defer out.Flush()

	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	families, _ := registry.Gather() // what was gathered is still worth showing
	for _, family := range families {
		_, _ = expfmt.MetricFamilyToText(out, family) // a client that has left cannot be told
	}
	o := c.overview(r)
	out.role(o)
	out.health(c.broker.Health(), o.Store)
	out.certificates(c.certificateExpiries())
	if o.Stats != nil {
		ctx, cancel := context.WithTimeout(r.Context(), oldestWait)
		defer cancel()
		r.admin.ReadOldest(ctx)
		out.broker(o.Stats)
		out.links(o.Stats.Links)
		out.destinations(r)
		out.subscriptions(r)
		out.consumers(r)
	}
	return nil
}

func (e exposition) role(o Overview) {
	e.single("info", "What this broker is.", 1, "name", o.Name, "store", o.Store.Kind, "version", o.Version)
	e.single("serving", "1 while the broker accepts clients.", flag(o.Stats != nil))
	e.single("master", "1 on the master, 0 on a standby.", flag(o.Store.Role == store.Master))
	type member = store.Member
	writeFamilies(e, o.Store.Members, func(m *member) []string { return []string{"member", cmp.Or(m.ID, m.Address)} }, []family[member]{
		{"member_master", "1 for the member that is master.", func(m *member) float64 { return flag(m.Role == store.Master) }},
		{"member_reachable", "1 if the member answers.", func(m *member) float64 { return flag(m.Reachable) }},
		{"member_lag_batches", "Batches that the member is behind the master.", func(m *member) float64 { return float64(m.Lag) }},
	})
}

func (e exposition) broker(s *broker.Stats) {
	e.single("enqueued_total", "Messages accepted.", float64(s.Totals.Enqueued))
	e.single("dequeued_total", "Messages acknowledged.", float64(s.Totals.Dequeued))
	e.single("expired_total", "Messages that expired.", float64(s.Totals.Expired))
	e.single("dead_lettered_total", "Messages moved to a dead-letter queue.", float64(s.Totals.DeadLettered))
	e.single("dropped_total", "Messages discarded, purged or deleted.", float64(s.Totals.Dropped))
	e.single("duplicates_total", "Resent messages that the broker already had.", float64(s.Totals.Duplicates))
	e.single("subscription_resets_total", "Durable subscriptions that lost their backlog to a new topic or selector.", float64(s.Totals.SubscriptionResets))
	e.single("connections_opened_total", "Connections accepted.", float64(s.Totals.Connections))
	e.single("connections", "Open connections.", float64(s.Connections))
	e.single("scheduled_jobs", "Scheduled messages.", float64(s.Scheduled))
	e.single("prepared_transactions", "XA transactions that await their outcome.", float64(s.Prepared))
	e.single("parked_sends", "Sends that wait for room.", float64(s.Parked))
	e.single("disk_bytes", "Size of the store, with space not yet reclaimed.", float64(s.Disk))
	e.single("disk_full", "1 while the disk has no room for sends.", flag(s.DiskFull))
	e.histogram("store_sync_duration_seconds", "How long the store takes to make a batch durable.", s.Syncs)
	type resource struct {
		name string
		broker.Usage
	}
	resources := []resource{{"memory", s.Memory}, {"store", s.Store}, {"temp", s.Temp}, {"schedule", s.Schedule}}
	writeFamilies(e, resources, func(r *resource) []string { return []string{"resource", r.name} }, []family[resource]{
		{"usage_bytes", "How much of a limit is taken.", func(r *resource) float64 { return float64(r.Used) }},
		{"limit_bytes", "The limit.", func(r *resource) float64 { return float64(r.Limit) }},
	})
}

func (e exposition) destinations(r *request) {
	type stats = broker.DestinationStats
	// Each temporary name would start new series.
	shown := slices.DeleteFunc(r.admin.Destinations(), func(d stats) bool { return d.Address.IsTemporary() || !r.sees(d.Address) })
	labels := func(d *stats) []string { return destinationLabels(&d.Address) }
	now := r.admin.Now()
	writeFamilies(e, shown, labels, []family[stats]{
		{"destination_messages", "Messages not yet acknowledged.", func(d *stats) float64 { return float64(d.Messages) }},
		{"destination_in_flight", "Messages that are with consumers.", func(d *stats) float64 { return float64(d.InFlight) }},
		{"destination_retrying", "Messages that wait for a retry.", func(d *stats) float64 { return float64(d.Retrying) }},
		{"destination_bytes", "Size of the messages held.", func(d *stats) float64 { return float64(d.Bytes) }},
		{"destination_consumers", "Consumers.", func(d *stats) float64 { return float64(d.Consumers) }},
		{"destination_paused", "1 while deliveries are paused.", func(d *stats) float64 { return flag(d.Paused) }},
		{"destination_enqueued_total", "Messages accepted.", func(d *stats) float64 { return float64(d.Enqueued) }},
		{"destination_dequeued_total", "Messages acknowledged.", func(d *stats) float64 { return float64(d.Dequeued) }},
		{"destination_expired_total", "Messages that expired.", func(d *stats) float64 { return float64(d.Expired) }},
		{"destination_dead_lettered_total", "Messages moved to a dead-letter queue.", func(d *stats) float64 { return float64(d.DeadLettered) }},
		{"destination_oldest_message_age_seconds", "Age of the first message that is not acknowledged.", func(d *stats) float64 { return age(now, d.Oldest, d.Messages) }},
	})
	writeFamilies(e, slices.DeleteFunc(shown, func(d stats) bool { return !r.holdsDeadLetters(d) }), labels, []family[stats]{
		{"destination_dead_letters", "Messages in a dead-letter queue.", func(d *stats) float64 { return float64(d.Messages) }},
	})
}

func (e exposition) subscriptions(r *request) {
	type stats = broker.SubscriptionStats
	shown := slices.DeleteFunc(r.admin.Subscriptions(), func(s stats) bool { return !r.sees(s.Destination) })
	labels := func(s *stats) []string {
		return []string{"client_id", s.ClientID, "destination", s.Destination.Name, "subscription", s.Name}
	}
	now := r.admin.Now()
	writeFamilies(e, shown, labels, []family[stats]{
		{"subscription_oldest_message_age_seconds", "Age of its first message.", func(s *stats) float64 { return age(now, s.Oldest, s.Messages) }},
		{"subscription_messages", "Backlog of a durable subscription.", func(s *stats) float64 { return float64(s.Messages) }},
		{"subscription_active", "1 while it has a consumer.", func(s *stats) float64 { return flag(s.Active) }},
	})
}

// consumers has a series for each destination and not for each consumer, whose ids change with every connection.
func (e exposition) consumers(r *request) {
	var slow, stuck float64
	silence := map[address.Address]float64{}
	connections, now := r.admin.Connections(), r.admin.Now()
	for _, conn := range connections {
		for _, c := range conn.Consumers {
			if !r.sees(c.Destination) {
				continue
			}
			slow, stuck = slow+flag(c.Slow), stuck+flag(c.Stuck)
			if !c.SilentSince.IsZero() && !c.Destination.IsTemporary() {
				silence[c.Destination] = max(silence[c.Destination], now.Sub(c.SilentSince).Seconds())
			}
		}
	}
	e.single("slow_consumers", "Consumers that are stuck, or full while messages wait for them.", slow)
	e.single("stuck_consumers", "Consumers that hold messages and have acknowledged none for 30 seconds.", stuck)
	writeFamilies(e, slices.Collect(maps.Keys(silence)), destinationLabels, []family[address.Address]{
		{"consumer_last_ack_age_seconds", "The longest that a consumer has held messages and acknowledged none.", func(a *address.Address) float64 { return silence[*a] }},
	})
}

func destinationLabels(a *address.Address) []string {
	return []string{"destination", a.Name, "kind", a.Kind.String()}
}

// age is NaN while the store has not given the oldest message.
func age(now, oldest time.Time, messages int64) float64 {
	switch {
	case messages == 0:
		return 0
	case oldest.IsZero():
		return math.NaN()
	}
	return max(now.Sub(oldest).Round(time.Millisecond).Seconds(), 0)
}

func (e exposition) health(h broker.Health, status store.Status) {
	e.single("store_healthy", "1 while the broker can use its store, or waits for it as a standby.", flag(h.Store == nil))
	e.single("store_pending_write_seconds", "How long the store has been at its oldest unfinished write.", h.PendingWrite.Seconds())
	e.single("in_sync", "1 while the broker serves, or could take over.", flag(h.Synced == nil))
	if status.DiskFree != nil {
		e.single("disk_free_bytes", "Free space on the store's disk.", float64(*status.DiskFree))
	}
}

func (c *Console) certificateExpiries() map[string]time.Time {
	expiries := c.broker.CertificateExpiries()
	shown := c.tls
	if shown != nil && c.config.TLS.KeyStore != "" {
		shown, _ = shown.GetConfigForClient(nil) // serverTLS's, which needs no client
	}
	if shown != nil && len(shown.Certificates) > 0 {
		expiries["https://"+c.config.Address] = keystore.Expiry(shown.Certificates)
	}
	return expiries
}

func (e exposition) certificates(expiries map[string]time.Time) {
	writeFamilies(e, slices.Sorted(maps.Keys(expiries)), func(port *string) []string { return []string{"port", *port} }, []family[string]{
		{"certificate_expiry_timestamp_seconds", "When a TLS port's chain expires, in Unix time.", func(port *string) float64 { return float64(expiries[*port].Unix()) }},
	})
}
