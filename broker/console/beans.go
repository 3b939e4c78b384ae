package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/console/internal/jolokia"
)

const (
	jolokiaPath = "/api/jolokia"
	beanDomain  = "org.apache.activemq"
	// worryingPercent is the use of a limit above which ActiveMQ's health is no longer good.
	worryingPercent = 90
)

// inBeanName rewrites what JMX reserves, as ActiveMQ does.
var inBeanName = strings.NewReplacer(":", "_", ",", "_", "'", "_", `"`, "_", "?", "&qe;", "=", "&amp;", "*", "&ast;").Replace

var destinationTypes = []string{
	address.KindQueue: "Queue", address.KindTopic: "Topic", address.KindTempQueue: "TempQueue", address.KindTempTopic: "TempTopic",
}

// registry gives an inventory the names and attributes of ActiveMQ's beans.
type registry struct {
	*inventory
	console *Console
	root    jolokia.Name

	destinationBeans, subscriberBeans jolokia.Index
	subscriberIndex                   func() subscriberIndex
}

func (c *Console) jolokia(r *request) error {
	if r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodPost {
		r.w.Header().Set("Allow", "GET, HEAD, POST")
		return refuse(http.StatusMethodNotAllowed, "Jolokia takes GET and POST")
	}
	g := &registry{inventory: newInventory(r), console: c}
	g.root = jolokia.NewName(beanDomain).With("type", "Broker", "brokerName", inBeanName(r.brokerName()))
	g.destinationBeans = jolokia.NewIndex(func() []jolokia.Bean { return convertAll(g.destinations(), g.destinationBean) }, "destinationName")
	g.subscriberBeans = jolokia.NewIndex(func() []jolokia.Bean {
		return convertAll(g.subscribers(), func(s subscriber) jolokia.Bean { return subscriberClass.Bean(g.subscriberName(s), s) })
	}, "consumerId", "destinationName", "clientId")
	g.subscriberIndex = sync.OnceValue(g.indexSubscribers)
	agent := jolokia.Agent{Domain: beanDomain, Product: "petrel", Version: c.config.Version, Beans: g.beans}
	agent.Serve(r.w, r.Request, strings.TrimPrefix(r.URL.Path, jolokiaPath))
	return nil
}

func (g *registry) beans(pattern jolokia.Name) []jolokia.Bean {
	if g.admin == nil {
		return []jolokia.Bean{standbyClass.Bean(g.root, g)}
	}
	beans := []jolokia.Bean{brokerClass.Bean(g.root, g), healthClass.Bean(g.root.With("service", "Health"), g)}
	if pattern.MayHave("destinationName") {
		beans = append(beans, g.destinationsFor(pattern)...)
	}
	if pattern.MayHave("endpoint") {
		beans = append(beans, g.subscriberBeans.Candidates(pattern)...)
	}
	return beans
}

// destinationsFor looks a destination up by its name, unless that is a pattern or may have been rewritten.
func (g *registry) destinationsFor(pattern jolokia.Name) []jolokia.Bean {
	kind, _ := pattern.Value("destinationType")
	name, exact := pattern.Value("destinationName")
	index := slices.Index(destinationTypes, kind)
	if !exact || index <= 0 {
		return g.destinationBeans.Candidates(pattern)
	}
	if d, exists := g.admin.Destination(address.Address{Kind: address.Kind(index), Name: name}); exists && g.sees(d.Address) {
		return []jolokia.Bean{g.destinationBean(d)}
	}
	if strings.ContainsAny(name, "_&") {
		return g.destinationBeans.Candidates(pattern)
	}
	return nil
}

func (g *registry) destinationName(a address.Address) jolokia.Name {
	return g.root.With("destinationType", destinationTypes[a.Kind], "destinationName", inBeanName(a.Name))
}

func (g *registry) destinationBean(d broker.DestinationStats) jolokia.Bean {
	return destinationClass.Bean(g.destinationName(d.Address), &monitored{d, g})
}

func (g *registry) subscriberName(s subscriber) jolokia.Name {
	id := s.ID.String()
	if s.Subscription != "" {
		id = "Durable(" + s.ClientID + ":" + s.Subscription + ")"
	}
	client := cmp.Or(s.ClientID, s.connection)
	return g.destinationName(s.Destination).With("endpoint", "Consumer", "clientId", inBeanName(client), "consumerId", inBeanName(id))
}

// subscriberIndex keeps a read of every destination's subscribers from costing the product of their numbers.
type subscriberIndex struct {
	ofOne  map[address.Address][]subscriber
	ofMany []subscriber
}

func (g *registry) indexSubscribers() subscriberIndex {
	index := subscriberIndex{ofOne: map[address.Address][]subscriber{}}
	for _, s := range g.subscribers() {
		if isSingle(s.Destination) {
			index.ofOne[s.Destination] = append(index.ofOne[s.Destination], s)
		} else {
			index.ofMany = append(index.ofMany, s)
		}
	}
	return index
}

func (g *registry) subscribersOf(a address.Address) []jolokia.Name {
	index := g.subscriberIndex()
	names := convertAll(index.ofOne[a], g.subscriberName)
	for _, s := range index.ofMany {
		if readsFrom(s.Destination, a) {
			names = append(names, g.subscriberName(s))
		}
	}
	return names
}

func destinationsOfKind(kind address.Kind) func(*registry) any {
	return func(g *registry) any {
		var names []jolokia.Name
		for _, d := range g.destinations() {
			if d.Address.Kind == kind {
				names = append(names, g.destinationName(d.Address))
			}
		}
		return names
	}
}

func subscribersThat(chosen func(subscriber) bool) func(*registry) any {
	return func(g *registry) any {
		var names []jolokia.Name
		for _, s := range g.subscribers() {
			if chosen(s) {
				names = append(names, g.subscriberName(s))
			}
		}
		return names
	}
}

var standbyClass = jolokia.NewClass(map[string]func(*registry) any{
	"BrokerName":    func(g *registry) any { return g.brokerName() },
	"BrokerVersion": func(g *registry) any { return g.console.config.Version },
	"Slave":         func(*registry) any { return true },
})

var brokerClass = jolokia.NewClass(map[string]func(*registry) any{
	"BrokerName":    func(g *registry) any { return g.brokerName() },
	"BrokerVersion": func(g *registry) any { return g.console.config.Version },
	"Slave":         func(*registry) any { return false },
	"UptimeMillis":  func(g *registry) any { return g.admin.Now().Sub(g.stats().Started).Milliseconds() },

	"MemoryLimit":                   func(g *registry) any { return g.stats().Memory.Limit },
	"StoreLimit":                    func(g *registry) any { return g.stats().Store.Limit },
	"TempLimit":                     func(g *registry) any { return g.stats().Temp.Limit },
	"JobSchedulerStoreLimit":        func(g *registry) any { return g.stats().Schedule.Limit },
	"MemoryPercentUsage":            func(g *registry) any { return percent(g.stats().Memory) },
	"StorePercentUsage":             func(g *registry) any { return percent(g.stats().Store) },
	"TempPercentUsage":              func(g *registry) any { return percent(g.stats().Temp) },
	"JobSchedulerStorePercentUsage": func(g *registry) any { return percent(g.stats().Schedule) },

	"CurrentConnectionsCount": func(g *registry) any { return g.stats().Connections },
	"TotalConnectionsCount":   func(g *registry) any { return g.stats().Totals.Connections },
	"TotalEnqueueCount":       func(g *registry) any { return g.stats().Totals.Enqueued },
	"TotalDequeueCount":       func(g *registry) any { return g.stats().Totals.Dequeued + g.stats().Totals.DeadLettered },
	"TotalMessageCount": func(g *registry) any {
		return sum(g.allDestinations(), func(d broker.DestinationStats) int64 { return d.Messages })
	},
	"TotalConsumerCount": func(g *registry) any {
		return sum(g.allConnections(), func(c broker.ConnectionStats) int64 { return int64(len(c.Consumers)) })
	},
	"TotalProducerCount": func(g *registry) any {
		return sum(g.allConnections(), func(c broker.ConnectionStats) int64 { return int64(c.Producers) })
	},

	"Queues":                          destinationsOfKind(address.KindQueue),
	"Topics":                          destinationsOfKind(address.KindTopic),
	"TemporaryQueues":                 destinationsOfKind(address.KindTempQueue),
	"TemporaryTopics":                 destinationsOfKind(address.KindTempTopic),
	"QueueSubscribers":                subscribersThat(func(s subscriber) bool { return s.Destination.Kind == address.KindQueue }),
	"TopicSubscribers":                subscribersThat(func(s subscriber) bool { return s.Destination.Kind == address.KindTopic && s.Subscription == "" }),
	"DurableTopicSubscribers":         subscribersThat(func(s subscriber) bool { return s.Subscription != "" && s.active }),
	"InactiveDurableTopicSubscribers": subscribersThat(func(s subscriber) bool { return !s.active }),
})

var healthClass = jolokia.NewClass(map[string]func(*registry) any{"CurrentStatus": func(g *registry) any { return g.health() }})

// health has the two beginnings that checks of ActiveMQ look for.
func (g *registry) health() string {
	var worries []string
	stats := g.stats()
	if err := g.console.broker.Health().Ready; err != nil {
		worries = append(worries, err.Error())
	}
	if stats.DiskFull {
		worries = append(worries, "the disk is full")
	}
	if stats.Parked > 0 {
		worries = append(worries, "sends are waiting for room")
	}
	for name, usage := range map[string]broker.Usage{"store": stats.Store, "temp": stats.Temp, "schedule": stats.Schedule} {
		if used := percent(usage); used > worryingPercent {
			worries = append(worries, fmt.Sprintf("%d%% of the %s limit is used", used, name))
		}
	}
	if worries == nil {
		return "Good"
	}
	slices.Sort(worries)
	return "Getting Worried {" + strings.Join(worries, ", ") + "}"
}

// monitored is the subject of a destination's bean.
type monitored struct {
	broker.DestinationStats
	registry *registry
}

// memory is an upper bound: the broker has one cache, and does not count each destination's share.
func (d *monitored) memory() broker.Usage {
	whole := d.registry.stats().Memory
	return broker.Usage{Used: min(d.Bytes, whole.Used), Limit: whole.Limit}
}

var destinationClass = jolokia.NewClass(map[string]func(*monitored) any{
	"Name":                 func(d *monitored) any { return d.Address.Name },
	"QueueSize":            func(d *monitored) any { return d.Messages },
	"InFlightCount":        func(d *monitored) any { return d.InFlight },
	"ConsumerCount":        func(d *monitored) any { return int64(d.Consumers) },
	"ProducerCount":        func(d *monitored) any { return int64(d.Producers) },
	"EnqueueCount":         func(d *monitored) any { return d.Enqueued },
	"DequeueCount":         func(d *monitored) any { return dequeued(d.Counts) },
	"DispatchCount":        func(d *monitored) any { return d.Dispatched },
	"ExpiredCount":         func(d *monitored) any { return d.Expired },
	"AverageEnqueueTime":   func(d *monitored) any { return float64(d.MeanWait) / float64(time.Millisecond) },
	"MinEnqueueTime":       func(d *monitored) any { return d.MinWait.Milliseconds() },
	"MaxEnqueueTime":       func(d *monitored) any { return d.MaxWait.Milliseconds() },
	"AverageMessageSize":   func(d *monitored) any { return d.Bytes / max(d.Messages, 1) },
	"StoreMessageSize":     func(d *monitored) any { return d.Bytes },
	"MemoryLimit":          func(d *monitored) any { return d.memory().Limit },
	"MemoryUsageByteCount": func(d *monitored) any { return d.memory().Used },
	"MemoryPercentUsage":   func(d *monitored) any { return percent(d.memory()) },
	"Paused":               func(d *monitored) any { return d.Paused },
	"DLQ":                  func(d *monitored) any { return d.registry.holdsDeadLetters(d.DestinationStats) },
	"Subscriptions":        func(d *monitored) any { return d.registry.subscribersOf(d.Address) },
})

var subscriberClass = jolokia.NewClass(map[string]func(subscriber) any{
	"ClientId":                        func(s subscriber) any { return s.ClientID },
	"ConnectionId":                    func(s subscriber) any { return s.connectionID() },
	"DestinationName":                 func(s subscriber) any { return s.Destination.Name },
	"DestinationQueue":                func(s subscriber) any { return s.Destination.IsQueue() },
	"DestinationTopic":                func(s subscriber) any { return !s.Destination.IsQueue() },
	"SubscriptionName":                func(s subscriber) any { return s.Subscription },
	"Selector":                        func(s subscriber) any { return s.Selector },
	"Active":                          func(s subscriber) any { return s.active },
	"Durable":                         func(s subscriber) any { return s.Subscription != "" },
	"Exclusive":                       func(s subscriber) any { return s.Exclusive },
	"SlowConsumer":                    func(s subscriber) any { return s.Slow },
	"PrefetchSize":                    func(s subscriber) any { return s.Prefetch },
	"PendingQueueSize":                func(s subscriber) any { return s.Waiting },
	"DispatchedQueueSize":             func(s subscriber) any { return s.InFlight },
	"MessageCountAwaitingAcknowledge": func(s subscriber) any { return s.InFlight },
	"DispatchedCounter":               func(s subscriber) any { return s.Delivered },
	"EnqueueCounter":                  func(s subscriber) any { return s.enqueued },
	"DequeueCounter":                  func(s subscriber) any { return s.Settled },
})

func percent(u broker.Usage) int { return int(min(100*float64(u.Used)/float64(max(u.Limit, 1)), 100)) }

func sum[T any](items []T, measure func(T) int64) (total int64) {
	for _, item := range items {
		total += measure(item)
	}
	return total
}

func convertAll[From, To any](all []From, convert func(From) To) []To {
	converted := make([]To, len(all))
	for i, one := range all {
		converted[i] = convert(one)
	}
	return converted
}
