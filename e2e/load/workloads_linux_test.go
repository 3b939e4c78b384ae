package load

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// Each workload calls weigh when the broker holds the most, and returns how many operations it did.
var workloads = []struct {
	name string
	size int
	run  func(r *run, size int) (operations int)
}{
	{"stalled-subscribers", 30, stalledSubscribers},
	{"held-then-dropped", 30_000, heldThenDropped},
	{"acks-out-of-order", 3_000, acksOutOfOrder},
	{"cancel-fired-jobs", 10_000, cancelFiredJobs},
	{"closing-groups", 10_000, closingGroups},
	{"retries-and-restart", 10_000, retriesAndRestart},
	{"temporary-queues", 2_000, temporaryQueues},
	{"browsers", 10, browsers},
	{"prioritized", 30_000, prioritized},
	{"dead-letters", 10_000, deadLetters},
	{"purge", 50_000, purge},
	{"jobs-due-at-once", 10_000, jobsDueAtOnce},
	{"open-transactions", 1_500, openTransactions},
	{"huge-transaction", 8_000, hugeTransaction},
	{"retained-replay", 5_000, retainedReplay},
	{"destinations-scraped", 2_500, destinationsScraped},
	{"random-expiry", 20_000, randomExpiry},
	{"online-subscribers", 300, onlineSubscribers},
	{"offline-subscribers", 300, offlineSubscribers},
	{"large-messages", 5, largeMessages},
	{"connection-churn", 500, connectionChurn},
	{"spilled-queues", 300, spilledQueues},
}

var small = text(200)

func text(size int) string { return strings.Repeat("x", size) }

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// Subscribers stop reading, ten to a topic, and each topic is sent 8 MiB.
func stalledSubscribers(r *run, subscribers int) int {
	const each = 2048
	var last *client
	for i := range subscribers {
		last = r.connect()
		last.subscribe(fmt.Sprint("/topic/t.", i/10), oneByOne)
	}
	c, body := r.connect(), text(4<<10)
	for i := range each {
		for topic := range subscribers / 10 {
			c.send(fmt.Sprint("/topic/t.", topic), i, body)
		}
	}
	c.sync()
	r.weigh()
	last.takeEach(each)
	return subscribers * each
}

// A consumer holds all that it is given in one transaction, and its connection drops.
func heldThenDropped(r *run, messages int) int {
	r.connect().fill("/queue/q", messages)
	c := r.connect()
	c.write("BEGIN", "", "transaction:t")
	c.subscribe("/queue/q", oneByOne)
	// The broker gives no more once what is held takes half of its limit.
	full := func() bool { memory := r.stats().Memory; return memory.Used >= memory.Limit/2 }
	held := 0
	for held < messages {
		d, came := c.poll(patience / 30)
		if came {
			c.write("ACK", "", d.ack, "transaction:t")
			held++
			continue
		}
		require.True(r, held > 0 && full(), "deliveries stopped after %d", held)
		r.Logf("the consumer was given %d", held)
		break
	}
	r.weigh()
	c.socket.Close()
	r.drain("q", messages)
	return messages
}

// drain takes a queue's messages, which must be those numbered from 0 to count-1.
func (r *run) drain(queue string, count int) {
	c := r.connect()
	c.subscribe("/queue/"+queue, oneByOne)
	c.takeEach(count)
	r.awaitDepth(queue, depth{})
}

func acksOutOfOrder(r *run, messages int) int {
	c := r.connect()
	c.fill("/queue/q", messages)
	c.subscribe("/queue/q", oneByOne, widest)
	acks := make([]string, messages)
	for i := range acks {
		acks[i] = c.receive().ack
	}
	r.weigh()
	for _, i := range seeded().Perm(messages) {
		c.write("ACK", "", acks[i])
	}
	c.sync()
	r.awaitDepth("q", depth{})
	return messages
}

// Jobs that have fired are cancelled, while ten times as many wait.
func cancelFiredJobs(r *run, waiting int) int {
	c, fired := r.connect(), waiting/10
	for i := range waiting {
		c.send("/queue/later", i, small, persistent, "AMQ_SCHEDULED_DELAY:3600000")
	}
	for i := range fired {
		c.send("/queue/q", i, small, persistent, "AMQ_SCHEDULED_DELAY:1")
	}
	c.subscribe("/queue/q", oneByOne)
	for range fired {
		c.send("/topic/ActiveMQ.Scheduler.Management", 0, "", "AMQ_SCHEDULER_ACTION:REMOVE", header("scheduledJobId", c.take().job))
	}
	c.sync()
	r.weigh()
	require.Equal(r, waiting, r.stats().Scheduled)
	return waiting + 2*fired
}

// Twenty consumers own many groups, which are then closed one by one.
func closingGroups(r *run, groups int) int {
	producer, c := r.connect(), r.connect()
	for range 20 {
		c.subscribe("/queue/q", oneByOne, "activemq.prefetchSize:100")
	}
	round := func(sequence int) (owners []string) {
		for i := range groups {
			producer.send("/queue/q", i, small, persistent, header("JMSXGroupID", i), header("JMSXGroupSeq", sequence))
		}
		producer.sync()
		owners = make([]string, groups)
		for range groups {
			d := c.take()
			owners[d.number] = strings.Clone(d.subscription)
		}
		c.sync()
		return owners
	}
	owners := round(1)
	r.weigh()
	require.Equal(r, owners, round(-1), "a group changed its consumer")
	return 2 * groups
}

func retriesAndRestart(r *run, messages int) int {
	c := r.connect()
	c.fill("/queue/q", messages)
	c.subscribe("/queue/q", oneByOne)
	for range messages - 1 {
		c.write("NACK", "", c.receive().ack, "petrel.retry:alone", "petrel.failures:1", "petrel.wait:3600000")
	}
	c.ask("NACK", "", c.receive().ack, "petrel.retry:alone", "petrel.failures:1", "petrel.wait:3600000")
	r.restart()
	c = r.connect()
	c.send("/queue/q", messages, small, persistent)
	c.subscribe("/queue/q", oneByOne)
	require.Equal(r, messages, c.take().number, "only the new message is due")
	c.sync()
	r.awaitDepth("q", depth{Messages: messages, Retrying: messages})
	r.weigh()
	return messages
}

// Each connection makes twenty temporary queues, leaves a reply in each, and ends.
func temporaryQueues(r *run, queues int) int {
	for range queues / 20 {
		c := r.connect()
		for i := range 20 {
			queue := fmt.Sprint("/temp-queue/", i)
			c.subscribe(queue, oneByOne)
			c.send(queue, i, small)
			require.Equal(r, i, c.receive().number)
		}
		c.socket.Close()
	}
	await(r, "the temporary queues' removal", true, func() bool { return r.stats().Destinations < 20 })
	r.weigh()
	return queues
}

// Browsers read one deep queue at the same time.
func browsers(r *run, count int) int {
	const messages = 10_000
	r.connect().fill("/queue/q", messages)
	all := make([]*client, count)
	for i := range all {
		all[i] = r.connect()
		all[i].subscribe("/queue/q", oneByOne, "browser:true")
	}
	r.weigh()
	for from := 0; from < messages; from += 500 {
		for _, c := range all {
			for i := from; i < from+500; i++ {
				require.Equal(r, i, c.take().number)
			}
			c.flush()
		}
	}
	for _, c := range all {
		require.True(r, c.receive().endsBrowse)
	}
	return count * messages
}

func prioritized(r *run, messages int) int {
	c := r.connect()
	for i := range messages {
		c.send("/queue/prioritized", i, small, persistent, header("priority", i%10))
	}
	c.sync()
	r.awaitDepth("prioritized", depth{Messages: messages})
	r.weigh()
	c.subscribe("/queue/prioritized", oneByOne)
	for priority := 9; priority >= 0; priority-- {
		for i := priority; i < messages; i += 10 {
			require.Equal(r, i, c.take().number)
		}
	}
	c.sync()
	return messages
}

// A whole backlog is rejected, and an operator retries it.
func deadLetters(r *run, messages int) int {
	c := r.connect()
	c.fill("/queue/q", messages)
	c.subscribe("/queue/q", oneByOne)
	for range messages {
		c.write("NACK", "", c.receive().ack)
	}
	c.ask("DISCONNECT", "")
	r.awaitDepth("ActiveMQ.DLQ", depth{Messages: messages})
	r.weigh()
	require.Equal(r, messages, r.changeAll("retry", "ActiveMQ.DLQ"))
	r.drain("q", messages)
	return messages
}

func purge(r *run, messages int) int {
	r.connect().fill("/queue/q", messages)
	r.awaitDepth("q", depth{Messages: messages})
	r.weigh()
	require.Equal(r, messages, r.changeAll("delete", "q"))
	r.awaitDepth("q", depth{})
	return messages
}

func jobsDueAtOnce(r *run, jobs int) int {
	c, due := r.connect(), time.Now().Add(time.Duration(jobs)*30*time.Microsecond)
	for i := range jobs {
		c.send("/queue/q", i, small, persistent, header("AMQ_SCHEDULED_DELAY", max(time.Until(due).Milliseconds(), 1)))
	}
	c.sync()
	await(r, "the number of jobs", 0, func() int { return r.stats().Scheduled })
	r.weigh()
	r.drain("q", jobs)
	return jobs
}

func openTransactions(r *run, count int) int { return transact(r, count, 4) }

func hugeTransaction(r *run, messages int) int { return transact(r, 1, messages) }

// transact fills all its transactions before it commits any.
func transact(r *run, count, each int) int {
	c := r.connect()
	for tx := range count {
		c.write("BEGIN", "", header("transaction", tx))
		for i := range each {
			c.send("/queue/q", tx*each+i, small, persistent, header("transaction", tx))
		}
	}
	c.sync()
	r.weigh()
	for tx := range count {
		c.write("COMMIT", "", header("transaction", tx))
	}
	c.sync()
	r.drain("q", count*each)
	return count * each
}

func retainedReplay(r *run, topics int) int {
	c := r.connect()
	for i := range topics {
		c.send(fmt.Sprint("/topic/device.", i), i, "on", persistent, "ActiveMQ.Retain:true")
	}
	c.sync()
	r.weigh()
	c.subscribe("/topic/device.>", oneByOne, "activemq.retroactive:true")
	c.takeEach(topics)
	return topics
}

func destinationsScraped(r *run, queues int) int {
	c := r.connect()
	for i := range queues {
		c.send(fmt.Sprint("/queue/q.", i), i, small, persistent)
	}
	c.sync()
	for range 2 {
		require.Equal(r, queues, bytes.Count(r.call("/metrics", ""), []byte(`petrel_destination_messages{destination="q.`)))
	}
	r.weigh()
	return queues
}

// Every other message of a backlog expires, at a random time within two seconds.
func randomExpiry(r *run, messages int) int {
	c, random := r.connect(), seeded()
	for i := range messages / 2 {
		c.send("/queue/q", i, small, persistent, header("expires", time.Now().UnixMilli()+3_600_000+random.Int64N(3_600_000)))
		c.send("/queue/q", i, small, persistent, header("expires", time.Now().UnixMilli()+random.Int64N(2000)))
	}
	c.sync()
	await(r, "the number that expired", uint64(messages/2), func() uint64 { return r.stats().Totals.Expired })
	r.weigh()
	r.drain("q", messages/2)
	return messages
}

func onlineSubscribers(r *run, subscribers int) int { return broadcast(r, subscribers, 200, small) }

func largeMessages(r *run, subscribers int) int { return broadcast(r, subscribers, 6, text(4<<20)) }

// broadcast sends a burst to one topic, and then its subscribers read one after another.
func broadcast(r *run, subscribers, messages int, body string) int {
	all := make([]*client, subscribers)
	for i := range all {
		all[i] = r.connect()
		all[i].subscribe("/topic/t", oneByOne)
	}
	producer := r.connect()
	for i := range messages {
		producer.send("/topic/t", i, body)
	}
	producer.sync()
	r.weigh()
	for _, c := range all {
		for i := range messages {
			d := c.take()
			require.Equal(r, [2]int{i, len(body)}, [2]int{d.number, d.size})
		}
		c.ask("DISCONNECT", "")
	}
	return subscribers * messages
}

// A burst goes to durable subscribers that are all away, and then one comes back.
func offlineSubscribers(r *run, subscribers int) int {
	const messages = 1000
	durable := func(c *client, name int) {
		c.subscribe("/topic/t", oneByOne, header("activemq.subscriptionName", name))
	}
	fleet := r.connect("client-id:fleet")
	for i := range subscribers {
		durable(fleet, i)
	}
	fleet.ask("DISCONNECT", "")
	r.connect().fill("/topic/t", messages)
	r.weigh()
	fleet = r.connect("client-id:fleet")
	durable(fleet, 0)
	fleet.takeEach(messages)
	return subscribers * messages
}

// Consumers connect and then all drop, while a watcher is told of each connection.
func connectionChurn(r *run, connections int) int {
	watcher := r.connect()
	watcher.subscribe("/topic/ActiveMQ.Advisory.Connection", oneByOne)
	before := r.stats().Connections
	all := make([]*client, connections)
	for i := range all {
		all[i] = r.connect()
		all[i].subscribe("/queue/q", oneByOne)
	}
	r.weigh()
	for _, c := range all {
		c.socket.Close()
	}
	for range 2 * connections {
		watcher.take()
	}
	await(r, "the number of connections", before, func() int { return r.stats().Connections })
	return connections
}

// Each queue has a non-persistent backlog of 100 KiB, and one wildcard consumer drains them all.
func spilledQueues(r *run, queues int) int {
	const each = 50
	c, body := r.connect(), text(2<<10)
	for i := range queues * each {
		c.send(fmt.Sprint("/queue/q.", i%queues), i, body)
	}
	c.sync()
	r.weigh()
	c.subscribe("/queue/q.>", oneByOne)
	c.takeEach(queues * each)
	return queues * each
}
