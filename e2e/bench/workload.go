package main

import (
	"context"
	"strconv"
	"time"
)

// mode is how a workload's producers send.
type mode int

const (
	synchronous mode = iota
	withCallback
	nonPersistent
	transacted
	batched
	requestReply
	// drain times only the consumer, on a queue that was filled before.
	drain
)

// These match java/JmsBench.java, which defines the workloads.
const (
	standardSize = 1024
	// confirmWindow is how many sends with a callback may be unconfirmed.
	confirmWindow = 1000
	// commitEvery is also the size of a batch.
	commitEvery = 100
	// maxLead is how far producers may run ahead of the slowest consumer, so that rates are sustained ones.
	maxLead    = 4000
	stallAfter = 10 * time.Second
	// maxLeadBytes lowers the lead and the window for large bodies.
	maxLeadBytes = 64 << 20
)

// workload is a shape of traffic. Every producer and consumer has a connection of its own.
type workload struct {
	name                 string
	mode                 mode
	producers, consumers int
	topic                bool
	size                 int
	// queues, if above 1, are sent to in turn and read through a wildcard.
	queues int
	// json sends an [order] in place of bytes, and headers adds [headers].
	json, headers bool
	feature       feature
	// workers, if set, is each consumer's concurrency.
	workers int
}

var (
	async = workload{name: "async", mode: withCallback, producers: 1, consumers: 1, size: standardSize, queues: 1}

	// oneQueue is async again, to take turns with the 1,000 queues.
	oneQueue = async.with("1-queue", func(*workload) {})

	headline = []workload{
		async,
		{name: "sync-16", mode: synchronous, producers: 16, consumers: 4, size: standardSize, queues: 1},
		async.with("sync-1", func(w *workload) { w.mode = synchronous }),
		async.with("transacted", func(w *workload) { w.mode = transacted }),
		async.with("non-persistent", func(w *workload) { w.mode = nonPersistent }),
		async.with("fan-out", func(w *workload) { w.mode, w.topic, w.consumers = nonPersistent, true, 10 }),
		async.with("request-reply", func(w *workload) { w.mode = requestReply }),
	}
	further = []workload{
		async.with("drain", func(w *workload) { w.mode = drain }),
		oneQueue,
		async.with("1000-queues", func(w *workload) { w.queues = 1000 }),
		async.with("100B", func(w *workload) { w.size = 100 }),
		async.with("64KiB", func(w *workload) { w.size = 64 << 10 }),
		async.with("10MiB", func(w *workload) { w.size = 10 << 20 }),
	}
)

func (w workload) with(name string, change func(*workload)) workload {
	w.name = name
	change(&w)
	return w
}

func (w workload) persistent() bool { return w.mode != nonPersistent && w.mode != requestReply }

func (w workload) lead() int64 {
	if w.feature == retries {
		return 10 * maxLead // a second's failures wait within it
	}
	return int64(min(maxLead, maxLeadBytes/w.size))
}

// body is what producers stamp and consumers check. With JSON, the client turns it into an order and back.
func (w workload) body() []byte {
	if w.json {
		return filler(headerSize)
	}
	return filler(w.size)
}

// buffers is how many bodies a producer may have in use at once.
func (w workload) buffers() int {
	switch w.mode {
	case withCallback:
		return int(w.window())
	case batched:
		return commitEvery
	}
	return 1
}

func (w workload) window() int64 { return min(confirmWindow, w.lead()) }

func freshName() string { return "bench." + strconv.FormatInt(time.Now().UnixNano(), 36) }

// A client is one library on one broker. What it opens lasts until its scope closes.
type client interface {
	// consume subscribes consumer n before it returns. An error from handle is reported to the scope.
	consume(s *scope, w workload, name string, n int, handle func(body []byte) error) error
	// produce calls confirmed for each send with a callback that succeeds.
	produce(s *scope, w workload, name string, confirmed func()) (producer, error)
	// echo starts a responder, and returns a function that makes one request of it.
	echo(s *scope, name string) (func(body []byte) ([]byte, error), error)
}

type producer struct {
	send func(ctx context.Context, queue int, body []byte) error
	// transact commits what work sends with its context.
	transact func(ctx context.Context, work func(context.Context) error) error
}

// sample is one timed run. Its JSON is also what the Java programs print.
type sample struct {
	Messages  int64   `json:"messages,omitempty"`
	Seconds   float64 `json:"seconds,omitempty"`
	PerSecond float64 `json:"per_second,omitempty"`
	BrokerCPU float64 `json:"broker_cpu_s,omitempty"`
	ClientCPU float64 `json:"client_cpu_s,omitempty"`
	P50       float64 `json:"p50_us,omitempty"`
	P99       float64 `json:"p99_us,omitempty"`
	RSS       float64 `json:"rss_mib,omitempty"`
	Anonymous float64 `json:"anonymous_mib,omitempty"`
}
