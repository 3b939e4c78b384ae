package main

import (
	"slices"
	"time"

	"github.com/petrel/petrel/jms"
)

// A feature is what a workload uses beyond sending and handling.
type feature int

const (
	noFeature feature = iota
	orderBy
	openTelemetry
	reply
	transactedReply
	receiveLoop
	noPrefetch
	retries
	overSTOMP
	selectors
	virtualTopic
	threeReplicas
)

const (
	// unmatched is how many messages lie ahead of those that the selectors want.
	unmatched = 100_000
	// One message in failEvery fails once.
	failEvery = 10
)

var (
	realistic = async.with("realistic", func(w *workload) { w.json, w.headers = true, true })

	realisticSizes = []workload{
		realistic.with("realistic-200B", func(w *workload) { w.size = 200 }),
		realistic.with("realistic-64KiB", func(w *workload) { w.size = 64 << 10 }),
	}

	// These repeat headline workloads, to take turns with what they are compared to.
	raw              = async.with("raw", func(*workload) {})
	rawNonPersistent = async.with("raw-non-persistent", func(w *workload) { w.mode = nonPersistent })
)

func (w workload) using(name string, f feature, workers int) workload {
	w.name, w.feature, w.workers = name, f, workers
	return w
}

// everyday is what programs do from day to day. Each row compares a workload on
// Petrel with the same on a peer, or with a simpler one on Petrel.
var everyday = []struct {
	label        string
	ours, theirs turn
}{
	{"Realistic, against JetStream with no sync", turn{realistic, petrelGo}, turn{realistic, natsGo}},
	{"Realistic, against a RabbitMQ quorum queue", turn{realistic, petrelGo}, turn{realistic, rabbitMQGo}},
	{"Three replicas, against JetStream's three with no sync", turn{replicated, petrelGo}, turn{replicated, natsGo}},
	{"Non-persistent, against core NATS", turn{rawNonPersistent, petrelGo}, turn{rawNonPersistent, natsGo}},
	{"Realistic with OrderBy and 4 workers, against realistic", turn{realistic.using("order-by", orderBy, 4), petrelGo}, turn{realistic, petrelGo}},
	{"Raw with the realistic headers, against raw", turn{raw.with("headers", func(w *workload) { w.headers = true }), petrelGo}, rawOnPetrel},
	{"OpenTelemetry, against raw", turn{raw.using("telemetry", openTelemetry, 0), petrelGo}, rawOnPetrel},
	{"Reply at concurrency 1, against raw", turn{raw.using("reply", reply, 0), petrelGo}, rawOnPetrel},
	{"Transacted Reply at concurrency 1, against raw", turn{raw.using("transacted-reply", transactedReply, 0), petrelGo}, rawOnPetrel},
	{"template.Receive in a loop, against raw", turn{raw.using("receive", receiveLoop, 0), petrelGo}, rawOnPetrel},
	{"Prefetch(0) with 16 workers, against raw", turn{raw.using("prefetch-0", noPrefetch, 16), petrelGo}, rawOnPetrel},
	{"10% fail once, with 16 workers, against raw", turn{raw.using("retries", retries, 16), petrelGo}, rawOnPetrel},
	{"SendBatch of 100, against raw", turn{raw.with("batch", func(w *workload) { w.mode = batched }), petrelGo}, rawOnPetrel},
	{"STOMP driver, against raw", turn{raw.using("stomp", overSTOMP, 0), petrelGo}, rawOnPetrel},
	{"20 selectors behind 100,000 unmatched, against raw",
		turn{raw.with("selectors", func(w *workload) { w.feature, w.consumers = selectors, 20 }), petrelGo}, rawOnPetrel},
	{"A virtual topic with 10 queues, against raw",
		turn{raw.with("virtual-topic", func(w *workload) { w.feature, w.topic, w.consumers = virtualTopic, true, 10 }), petrelGo}, rawOnPetrel},
}

var (
	rawOnPetrel = turn{raw, petrelGo}
	replicated  = raw.using("replicated", threeReplicas, 0)
)

// everydayTurns lists each turn of the everyday table once.
func everydayTurns() (turns []turn) {
	for _, row := range everyday {
		for _, t := range []turn{row.ours, row.theirs} {
			if !slices.Contains(turns, t) {
				turns = append(turns, t)
			}
		}
	}
	return turns
}

func sizeTurns() (turns []turn) {
	for _, w := range realisticSizes {
		turns = append(turns, turn{w, petrelGo}, turn{w, natsGo})
	}
	return turns
}

// runEveryday has brokers of its own, so that its workloads do not count in a later one's peak memory.
func (l *lab) runEveryday(r results) error {
	defer l.stopBrokers()
	return l.inTurns(r, slices.DeleteFunc(slices.Concat(everydayTurns(), sizeTurns()), func(t turn) bool { return !l.selects(t) }))
}

func (r results) everydayTables() []table {
	t := table{Title: "Everyday workloads", Ours: "Petrel", Theirs: "Against"}
	for _, row := range everyday {
		t.add(row.label, rate, r.median(rate, row.ours.name, row.ours.side), r.median(rate, row.theirs.name, row.theirs.side))
	}
	sizes := table{Title: "The realistic message at other sizes", Ours: "Petrel", Theirs: "JetStream"}
	for _, w := range realisticSizes {
		sizes.add(w.name, rate, r.median(rate, w.name, petrelGo), r.median(rate, w.name, natsGo))
	}
	return []table{t, sizes}
}

// rampUp is how long a workload runs before its rate is steady, if that is not at once.
func (w workload) rampUp() time.Duration {
	if w.feature == retries {
		return jms.DefaultRedeliveryPolicy().InitialDelay
	}
	return 0
}
