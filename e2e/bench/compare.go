package main

import (
	"math"
	"slices"
)

// results holds the samples by workload and then by side.
type results map[string]map[string][]sample

func (r results) add(workload string, s side, result sample) {
	if r[workload] == nil {
		r[workload] = map[string][]sample{}
	}
	r[workload][s.String()] = append(r[workload][s.String()], result)
}

// A metric is one figure of a sample.
type metric struct {
	unit          string
	lowerIsBetter bool
	of            func(sample) float64
}

var (
	rate          = metric{"msg/s", false, func(s sample) float64 { return s.PerSecond }}
	p50           = metric{"µs", true, func(s sample) float64 { return s.P50 }}
	p99           = metric{"µs", true, func(s sample) float64 { return s.P99 }}
	cpuPerMessage = metric{"µs", true, func(s sample) float64 { return s.BrokerCPU / float64(s.Messages) * 1e6 }}
	memory        = metric{"MiB", true, func(s sample) float64 { return s.RSS }}
	ownMemory     = metric{"MiB", true, func(s sample) float64 { return s.Anonymous }}
	duration      = metric{"ms", true, func(s sample) float64 { return s.Seconds * 1e3 }}
)

// median returns 0 for what was not measured.
func (r results) median(m metric, workload string, s side) float64 {
	var values []float64
	for _, result := range r[workload][s.String()] {
		values = append(values, m.of(result))
	}
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// comparison is one line of a table.
type comparison struct {
	Label  string  `json:"label"`
	Unit   string  `json:"unit"`
	Ours   float64 `json:"ours"`
	Theirs float64 `json:"theirs"`
	// Times is how many times better ours is.
	Times float64 `json:"times"`
}

type table struct {
	Title  string       `json:"title"`
	Ours   string       `json:"ours"`
	Theirs string       `json:"theirs"`
	Lines  []comparison `json:"lines"`
	// charted puts it in the chart.
	charted bool
}

// add leaves out a line that has a side which was not measured.
func (t *table) add(label string, m metric, ours, theirs float64) {
	if ours <= 0 || theirs <= 0 {
		return
	}
	times := ours / theirs
	if m.lowerIsBetter {
		times = 1 / times
	}
	t.Lines = append(t.Lines, comparison{label, m.unit, ours, theirs, times})
}

// headlines are the lines that most tables share.
var headlines = []struct {
	label, workload string
	metric          metric
	nats            side
}{
	{"Persistent, async with callback", "async", rate, natsGo},
	{"Persistent, 16 synchronous senders", "sync-16", rate, natsAlwaysGo},
	{"Persistent, 1 synchronous sender", "sync-1", rate, natsAlwaysGo},
	{"Transacted, 100 a commit", "transacted", rate, natsGo},
	{"Non-persistent queue", "non-persistent", rate, natsGo},
	{"Topic, 10 subscribers", "fan-out", rate, natsGo},
	{"Request/reply, p50", "request-reply", p50, natsGo},
	{"Request/reply, p99", "request-reply", p99, natsGo},
}

func (r results) tables() []table {
	inGo := table{Title: "Petrel in Go against ActiveMQ in Java", Ours: "Petrel", Theirs: "ActiveMQ", charted: true}
	broker := table{Title: "Petrel's broker against ActiveMQ, both through the Java client", Ours: "Petrel", Theirs: "ActiveMQ", charted: true}
	nats := table{Title: "Petrel in Go against NATS", Ours: "Petrel", Theirs: "NATS", charted: true}
	client := table{Title: "The Go client against the Java client, both on ActiveMQ", Ours: "Go", Theirs: "Java"}
	layers := table{Title: "Template and container against the plain jms API", Ours: "Framework", Theirs: "jms"}
	scale := table{Title: "Petrel at scale", Ours: "At scale", Theirs: "Base"}
	sizes := table{Title: "Other body sizes: persistent, async, both through the Go client", Ours: "Petrel", Theirs: "ActiveMQ"}

	versus := func(t *table, label string, m metric, workload string, ours, theirs side) {
		t.add(label, m, r.median(m, workload, ours), r.median(m, workload, theirs))
	}
	versus(&nats, "Realistic: JSON, headers and groups", rate, realistic.name, petrelGo, natsGo)
	for _, h := range headlines {
		versus(&inGo, h.label, h.metric, h.workload, petrelGo, activeMQJava)
		versus(&broker, h.label, h.metric, h.workload, petrelJava, activeMQJava)
		versus(&nats, h.label, h.metric, h.workload, petrelGo, h.nats)
		versus(&client, h.label, h.metric, h.workload, activeMQGo, activeMQJava)
		versus(&layers, h.label, h.metric, h.workload, petrelGo, petrelJMS)
	}
	broker.add("Broker CPU a message, geometric mean", cpuPerMessage, r.meanCPU(petrelJava), r.meanCPU(activeMQJava))
	versus(&broker, "Idle RSS", memory, startUp, petrelJava, activeMQJava)
	versus(&broker, "Idle RSS without mapped files", ownMemory, startUp, petrelJava, activeMQJava)
	versus(&broker, "Peak RSS", memory, peakMemory, petrelJava, activeMQJava)
	versus(&broker, "Time to start", duration, startUp, petrelJava, activeMQJava)
	versus(&client, "Container against Spring's, no-op handler", rate, "drain", activeMQGo, activeMQSpring)

	scaled := func(label string, m metric, large, base string) {
		scale.add(label, m, r.median(m, large, petrelGo), r.median(m, base, petrelGo))
	}
	scaled("1,000 queues, against one", rate, "1000-queues", oneQueue.name)
	scaled("Through the backlog, against an empty queue", rate, throughBacklog, noBacklog)
	scaled("Beside the backlog, against an empty broker", rate, besideBacklog, noBacklog)
	scaled("Restart after kill -9, against a tenth of the backlog", duration, largeRestart, smallRestart)
	for _, w := range further {
		if w.size != standardSize {
			versus(&sizes, w.name, rate, w.name, petrelGo, activeMQGo)
		}
	}
	return slices.DeleteFunc(append(r.everydayTables(), inGo, broker, nats, client, layers, scale, sizes), func(t table) bool { return len(t.Lines) == 0 })
}

// meanCPU is 0 unless every headline workload was run.
func (r results) meanCPU(s side) float64 {
	product := 1.0
	for _, w := range headline {
		product *= r.median(cpuPerMessage, w.name, s)
	}
	return math.Pow(product, 1/float64(len(headline)))
}
