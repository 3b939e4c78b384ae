package console

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/store"
)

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
	if o.Stats != nil {
		out.broker(o.Stats)
		out.destinations(r)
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
		{"member_master", "1 for the member that is master.", func(m *member) int64 { return flag(m.Role == store.Master) }},
		{"member_reachable", "1 if the member answers.", func(m *member) int64 { return flag(m.Reachable) }},
		{"member_lag_batches", "Batches that the member is behind the master.", func(m *member) int64 { return int64(m.Lag) }},
	})
}

func (e exposition) broker(s *broker.Stats) {
	e.single("enqueued_total", "Messages accepted.", int64(s.Totals.Enqueued))
	e.single("dequeued_total", "Messages acknowledged.", int64(s.Totals.Dequeued))
	e.single("expired_total", "Messages that expired.", int64(s.Totals.Expired))
	e.single("dead_lettered_total", "Messages moved to a dead-letter queue.", int64(s.Totals.DeadLettered))
	e.single("dropped_total", "Messages discarded, purged or deleted.", int64(s.Totals.Dropped))
	e.single("duplicates_total", "Resent messages that the broker already had.", int64(s.Totals.Duplicates))
	e.single("subscription_resets_total", "Durable subscriptions that lost their backlog to a new topic or selector.", int64(s.Totals.SubscriptionResets))
	e.single("connections_opened_total", "Connections accepted.", int64(s.Totals.Connections))
	e.single("connections", "Open connections.", int64(s.Connections))
	e.single("scheduled_jobs", "Scheduled messages.", int64(s.Scheduled))
	e.single("prepared_transactions", "XA transactions that await their outcome.", int64(s.Prepared))
	e.single("parked_sends", "Sends that wait for room.", int64(s.Parked))
	e.single("disk_bytes", "Size of the store, with space not yet reclaimed.", s.Disk)
	e.single("disk_full", "1 while the disk has no room for sends.", flag(s.DiskFull))
	type resource struct {
		name string
		broker.Usage
	}
	resources := []resource{{"memory", s.Memory}, {"store", s.Store}, {"temp", s.Temp}, {"schedule", s.Schedule}}
	writeFamilies(e, resources, func(r *resource) []string { return []string{"resource", r.name} }, []family[resource]{
		{"usage_bytes", "How much of a limit is taken.", func(r *resource) int64 { return r.Used }},
		{"limit_bytes", "The limit.", func(r *resource) int64 { return r.Limit }},
	})
}

func (e exposition) destinations(r *request) {
	type stats = broker.DestinationStats
	// Each temporary name would start new series.
	shown := slices.DeleteFunc(r.admin.Destinations(), func(d stats) bool { return d.Address.IsTemporary() || !r.sees(d.Address) })
	labels := func(d *stats) []string {
		return []string{"destination", d.Address.Name, "kind", d.Address.Kind.String()}
	}
	writeFamilies(e, shown, labels, []family[stats]{
		{"destination_messages", "Messages not yet acknowledged.", func(d *stats) int64 { return d.Messages }},
		{"destination_in_flight", "Messages that are with consumers.", func(d *stats) int64 { return d.InFlight }},
		{"destination_retrying", "Messages that wait for a retry.", func(d *stats) int64 { return d.Retrying }},
		{"destination_bytes", "Size of the messages held.", func(d *stats) int64 { return d.Bytes }},
		{"destination_consumers", "Consumers.", func(d *stats) int64 { return int64(d.Consumers) }},
		{"destination_paused", "1 while deliveries are paused.", func(d *stats) int64 { return flag(d.Paused) }},
		{"destination_enqueued_total", "Messages accepted.", func(d *stats) int64 { return int64(d.Enqueued) }},
		{"destination_dequeued_total", "Messages acknowledged.", func(d *stats) int64 { return int64(d.Dequeued) }},
		{"destination_expired_total", "Messages that expired.", func(d *stats) int64 { return int64(d.Expired) }},
		{"destination_dead_lettered_total", "Messages moved to a dead-letter queue.", func(d *stats) int64 { return int64(d.DeadLettered) }},
	})
	writeFamilies(e, slices.DeleteFunc(shown, func(d stats) bool { return !r.holdsDeadLetters(d) }), labels, []family[stats]{
		{"destination_dead_letters", "Messages in a dead-letter queue.", func(d *stats) int64 { return d.Messages }},
	})
}

func (e exposition) consumers(r *request) {
	type stats = broker.SubscriptionStats
	shown := slices.DeleteFunc(r.admin.Subscriptions(), func(s stats) bool { return !r.sees(s.Destination) })
	labels := func(s *stats) []string {
		return []string{"client_id", s.ClientID, "destination", s.Destination.Name, "subscription", s.Name}
	}
	writeFamilies(e, shown, labels, []family[stats]{
		{"subscription_messages", "Backlog of a durable subscription.", func(s *stats) int64 { return s.Messages }},
		{"subscription_active", "1 while it has a consumer.", func(s *stats) int64 { return flag(s.Active) }},
	})
	var slow int64
	for _, conn := range r.visibleConnections() {
		for _, consumer := range conn.Consumers {
			slow += flag(consumer.Slow)
		}
	}
	e.single("slow_consumers", "Consumers that are full while messages wait for them.", slow)
}

// exposition writes Prometheus's text format. It ignores errors, since a client that has left cannot be told.
type exposition struct{ *bufio.Writer }

// family is a metric that has a series for each T.
type family[T any] struct {
	name, help string
	value      func(*T) int64
}

func writeFamilies[T any](e exposition, items []T, labels func(*T) []string, families []family[T]) {
	if len(items) == 0 {
		return
	}
	labelSets := make([]string, len(items))
	for i := range items {
		labelSets[i] = labelSet(labels(&items[i]))
	}
	for _, f := range families {
		e.heading(f.name, f.help)
		for i := range items {
			e.series(f.name, labelSets[i], f.value(&items[i]))
		}
	}
}

func (e exposition) single(name, help string, value int64, labels ...string) {
	e.heading(name, help)
	e.series(name, labelSet(labels), value)
}

func (e exposition) heading(name, help string) {
	kind := "gauge"
	if strings.HasSuffix(name, "_total") {
		kind = "counter"
	}
	fmt.Fprintf(e, "# HELP petrel_%[1]s %[2]s\n# TYPE petrel_%[1]s %[3]s\n", name, help, kind)
}

func (e exposition) series(name, labelSet string, value int64) {
	line := append(e.AvailableBuffer(), "petrel_"...)
	line = append(append(line, name...), labelSet...)
	line = strconv.AppendInt(append(line, ' '), value, 10)
	_, _ = e.Write(append(line, '\n'))
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// labelSet takes names and values in turn.
func labelSet(pairs []string) string {
	if len(pairs) == 0 {
		return ""
	}
	var labels []string
	for pair := range slices.Chunk(pairs, 2) {
		labels = append(labels, pair[0]+`="`+labelEscapes.Replace(strings.ToValidUTF8(pair[1], "\uFFFD"))+`"`)
	}
	return "{" + strings.Join(labels, ",") + "}"
}

func flag(on bool) int64 {
	if on {
		return 1
	}
	return 0
}
