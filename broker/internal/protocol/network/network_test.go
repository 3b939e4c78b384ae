package network_test

import (
	"bytes"
	"errors"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/jms"
)

var orders, prices = jms.Queue("orders"), jms.Topic("prices")

func TestAQueueIsForwardedInOrderOnlyWhileItHasConsumers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, a := start(t, "b"), start(t, "a", connector{URI: to("b"), Prefetch: 7})
		sender := a.client()
		sender.send(orders, numbers(50)...)
		require.Equal(t, 50, a.depth("orders"))

		consumer := b.client().listen(orders)
		require.Equal(t, numbers(50), texts(consumer))
		require.NoError(t, consumer.Close())
		require.Zero(t, a.link().Subscriptions)
		sender.send(orders, "later")
		require.Equal(t, 1, a.depth("orders"))
		require.Equal(t, uint64(50), a.link().Forwarded)
		require.Equal(t, uint64(50), b.link().Received)

		b.client().send(jms.Queue("back"), "stays")
		require.Empty(t, texts(a.client().listen(jms.Queue("back"))), "the link is one-way")
	})
}

func TestADuplexLinkCarriesRequestsAndRepliesEitherWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, a := start(t, "b"), start(t, "a", connector{URI: to("b"), Duplex: true, Included: queues("orders")})
		for _, pair := range [][2]*node{{a, b}, {b, a}} {
			asker, server := pair[0].client(), pair[1].client()
			requests := server.listen(orders)
			replyTo, err := asker.Connection().NewTemporaryQueue(t.Context())
			require.NoError(t, err)
			asker.sendMessage(orders, &jms.Message{Body: jms.Text("question"), ReplyTo: replyTo, CorrelationID: "7", GroupID: "g"})
			request := all(requests)[0]
			require.Equal(t, list("7", "g"), list(request.CorrelationID, request.GroupID))
			server.send(request.ReplyTo, "answer")
			require.Equal(t, list("answer"), texts(asker.listen(replyTo)))

			require.NoError(t, errors.Join(asker.Connection().Close(), requests.Close()))
			rest()
			_, exists := pair[1].admin().Destination(address.Parse(replyTo.String(), address.KindQueue))
			require.False(t, exists)
		}
	})
}

func TestIncludedExcludedAndStaticDestinations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, "b")
		a := start(t, "a", connector{
			URI: to("b"), Included: append(queues("eu.>"), address.Topic("eu.>")), Static: queues("push.>"),
			Excluded: append(queues("eu.secret", "push.not"), address.Topic("eu.secret")),
		})
		queue, topic := b.client().listen(jms.Queue("eu.>")), b.client().listen(jms.Topic("eu.>"))
		other := b.client().listen(jms.Queue("us.open"))
		for _, name := range list("eu.open", "eu.secret", "us.open", "push.it", "push.not") {
			a.client().send(jms.Queue(name), name)
			a.client().send(jms.Topic(name), name)
		}
		require.Equal(t, list("eu.open"), texts(queue))
		require.Equal(t, list("eu.open"), texts(topic))
		require.Empty(t, texts(other))
		require.Equal(t, []int{1, 1, 1, 0}, []int{a.depth("eu.secret"), b.depth("push.it"), a.depth("push.not"), b.depth("push.not")})
	})
}

func TestOverlappingSubscriptionsForwardOneCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, a := start(t, "b"), start(t, "a", connector{URI: to("b"), Duplex: true})
		consumers := []*jms.Consumer{
			b.client().listen(prices), b.client().listen(prices), b.client().listen(jms.Topic("prices.>")),
			b.client(jms.ClientID("books")).listen(prices, jms.Durable("all")), a.client().listen(prices),
		}
		a.client().send(prices, numbers(20)...)
		for _, consumer := range consumers {
			require.Equal(t, numbers(20), texts(consumer))
		}
		require.Equal(t, []uint64{20, 0}, []uint64{a.link().Forwarded, a.link().Received})
		require.Zero(t, a.admin().Subscriptions()[0].Messages)
	})
}

func TestSelectorsApplyAtTheSourceWithoutConduit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, a := start(t, "b"), start(t, "a", connector{URI: to("b"), NoConduit: true})
		consumer := b.client().listen(orders, jms.Selector("text = 'mine'"))
		a.client().send(orders, "other", "mine")
		require.Equal(t, list("mine"), texts(consumer))
		require.Equal(t, []int{1, 0}, []int{a.depth("orders"), b.depth("orders")})
	})
}

func TestLocalConsumersComeFirstUnlessPriorityIsKept(t *testing.T) {
	for keep, remoteShare := range map[bool]int{false: 0, true: 5} {
		synctest.Test(t, func(t *testing.T) {
			b, a := start(t, "b"), start(t, "a", connector{URI: to("b"), KeepPriority: keep})
			remote, local := b.client().listen(orders), a.client().listen(orders)
			a.client().send(orders, numbers(10)...)
			require.Len(t, texts(remote), remoteShare)
			require.Len(t, texts(local), 10-remoteShare)
		})
	}
}

func TestTTLsLimitHowFarMessagesAndConsumersGo(t *testing.T) {
	for _, c := range []struct{ messageTTL, consumerTTL, atA, atB, delivered int }{{1, 1, 1, 0, 0}, {1, 2, 0, 1, 0}, {2, 2, 0, 0, 1}, {-1, -1, 0, 0, 1}} {
		synctest.Test(t, func(t *testing.T) {
			next := func(name string) connector {
				return connector{URI: to(name), MessageTTL: c.messageTTL, ConsumerTTL: c.consumerTTL}
			}
			far, b, a := start(t, "c"), start(t, "b", next("c")), start(t, "a", next("b"))
			consumer := far.client().listen(orders)
			a.client().send(orders, "one")
			require.Equal(t, []int{c.delivered, c.atA, c.atB}, []int{len(texts(consumer)), a.depth("orders"), b.depth("orders")})
		})
	}
}

func TestARingDeliversEachMessageOnce(t *testing.T) {
	for _, duplex := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var ring []*node
			for _, names := range [][2]string{{"a", "b"}, {"b", "c"}, {"c", "a"}} {
				ring = append(ring, start(t, names[0], connector{URI: to(names[1]), Duplex: duplex, MessageTTL: -1, ConsumerTTL: -1}))
			}
			var subscribers []*jms.Consumer
			for _, n := range ring {
				subscribers = append(subscribers, n.client().listen(prices))
			}
			worker := ring[0].client().listen(orders)
			for _, n := range ring {
				n.client().send(prices, n.config.Name)
				n.client().send(orders, n.config.Name)
			}
			for _, consumer := range append(subscribers, worker) {
				require.ElementsMatch(t, list("a", "b", "c"), texts(consumer))
				require.NoError(t, consumer.Close())
			}
			for _, n := range ring {
				require.Zero(t, n.admin().Stats().Totals.Duplicates, "no second copy was sent")
				require.Zero(t, n.depth("orders"))
				for _, link := range n.admin().Stats().Links {
					require.Zero(t, link.Subscriptions, "no demand keeps itself alive")
				}
			}
		})
	}
}

func TestATopicGoesRoundABrokenLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := func(name string) connector {
			return connector{URI: to(name), Duplex: true, MessageTTL: 2, ConsumerTTL: 2}
		}
		c, b := start(t, "c"), start(t, "b", link("c"))
		a := start(t, "a", link("b"), link("c"))
		near, far := b.client().listen(prices), c.client().listen(prices)
		a.client().send(prices, "direct")
		rest()
		a.stop()
		a.config.NetworkConnectors = []connector{link("b")}
		a.start()
		a.client().send(prices, "by way of b")
		require.Equal(t, list("direct", "by way of b"), texts(near))
		require.Equal(t, list("direct", "by way of b"), texts(far))
	})
}

func TestMessagesGoBackOnlyWithReplay(t *testing.T) {
	for _, replay := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			rules := policy.Messaging{Policies: []policy.Destination{{ReplayWhenNoConsumers: replay, ReplayDelay: time.Second, MemoryLimit: 4 << 10}}}
			b := startWith(t, broker.Config{Name: "b", Messaging: rules})
			a := startWith(t, broker.Config{Name: "a", Messaging: rules, NetworkConnectors: []connector{{URI: to("b"), Duplex: true}}})
			picky := jms.Selector("text = 'none'")
			there := b.client().listen(orders, picky)
			a.client().send(orders, numbers(100)...)
			home := a.client().listen(orders, picky)
			require.Equal(t, 100, b.depth("orders"), "they stay while they have a consumer")

			require.NoError(t, there.Close())
			if !replay {
				a.stop() // a restart does not make it a stranger
				a.start()
				require.Empty(t, texts(a.client().listen(orders)))
				return
			}
			require.Equal(t, 100, a.depth("orders"))
			require.NoError(t, home.Close())
			require.Equal(t, numbers(100), texts(b.client().listen(orders)), "a second visit is no resend")
		})
	}
}

var replaying = policy.Messaging{Policies: []policy.Destination{{ReplayWhenNoConsumers: true}}}

func TestMessagesGoBackToABrokerThatHasANewID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := startWith(t, broker.Config{Name: "b", ID: "before"})
		a := startWith(t, broker.Config{Name: "a", Messaging: replaying, NetworkConnectors: []connector{{URI: to("b"), Duplex: true}}})
		a.client().listen(orders, jms.Selector("text = 'none'"))
		b.client().send(orders, "one")
		require.Equal(t, 1, a.depth("orders"))
		a.stop()
		b.stop()
		b.config.ID = "after"
		b.start()
		a.start()
		require.Equal(t, list("one"), texts(b.client().listen(orders)))
	})
}

func TestAMessageThatWasSentBackIsNoResend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, "a")
		b := startWith(t, broker.Config{Name: "b", Messaging: replaying, NetworkConnectors: []connector{{URI: to("a"), Duplex: true}}})
		a.client().send(orders, "one")
		a.loseConfirmations("orders")
		picky := jms.Selector("text = 'none'")
		require.NoError(t, b.client().listen(orders, picky).Close())
		rest()
		a.admin().SetFaults(broker.Faults{})
		require.Equal(t, []int{1, 1}, []int{a.depth("orders"), b.depth("orders")})

		require.NoError(t, a.client().listen(orders, picky).Close())
		require.Zero(t, b.depth("orders"))
		require.Equal(t, list("one"), texts(b.client().listen(orders)))
	})
}

func TestADurableSubscriptionIsKeptUntilItsLastSubscriberLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, a := start(t, "b"), start(t, "a", connector{URI: to("b")})
		for _, id := range list("books", "stock") {
			b.client(jms.ClientID(id)).listen(prices, jms.Durable("all"))
		}
		b.stop()
		a.stop()
		a.start()
		a.client().send(prices, "while down")
		b.start()

		require.NoError(t, b.admin().Unsubscribe("stock", "all"))
		rest()
		a.client().send(prices, "while offline")
		books := b.client(jms.ClientID("books")).listen(prices, jms.Durable("all"))
		require.Equal(t, list("while down", "while offline"), texts(books))
		require.NoError(t, errors.Join(books.Close(), b.admin().Unsubscribe("books", "all")))
		rest()
		require.Empty(t, a.admin().Subscriptions())
	})
}

func TestARemovedConnectorLeavesOnlySubscriptionsThatHoldMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		b := start(t, "b")
		a := startWith(t, broker.Config{Name: "a", Logger: slog.New(slog.NewTextHandler(&log, nil)), NetworkConnectors: []connector{{URI: to("b")}}})
		for _, topic := range list("prices", "quiet") {
			b.client(jms.ClientID(topic)).listen(jms.Topic(topic), jms.Durable("all"))
		}
		b.stop()
		a.client().send(prices, "promised")
		a.stop()
		a.config.NetworkConnectors = nil
		a.start()
		left := a.admin().Subscriptions()
		require.Len(t, left, 1)
		require.Equal(t, "NC-DS_a_prices", left[0].Name)
		a.stop()
		require.Regexp(t, `WARN.*goes on filling.*NC-DS_a_prices`, log.String())
	})
}

func TestSyncFindsTheSubscribersThatCameAndWentMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, "b")
		require.NoError(t, b.client(jms.ClientID("books")).listen(prices, jms.Durable("all")).Close())
		a := start(t, "a", connector{URI: to("b"), SyncDurable: true})
		a.client().send(prices, "kept")
		rest()
		require.Equal(t, int64(1), b.admin().Subscriptions()[0].Messages)

		a.stop()
		require.NoError(t, b.admin().Unsubscribe("books", "all"))
		a.start()
		require.Empty(t, a.admin().Subscriptions())
	})
}

func TestAForcedTopicIsKeptWhileTheLinkIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		topics := []address.Address{address.Topic("VirtualTopic.sales")}
		b := startWith(t, broker.Config{Name: "b", Messaging: policy.Messaging{Destinations: queues("Consumer.books.VirtualTopic.sales")}})
		a := start(t, "a", connector{URI: to("b"), StaticOnly: true, Static: topics, ForceDurable: topics})
		b.stop()
		a.client().send(jms.VirtualTopic("sales"), "one")
		b.start()
		require.Equal(t, 1, b.depth("Consumer.books.VirtualTopic.sales"))

		a.stop()
		a.config.NetworkConnectors = []connector{{URI: to("b")}}
		a.start()
		require.Empty(t, a.admin().Subscriptions())
	})
}

func TestAVirtualTopicsQueueGetsOneCopyByAnyWay(t *testing.T) {
	sales, books := jms.VirtualTopic("sales"), jms.VirtualTopicQueue("books", "sales")
	for name, c := range map[string]struct {
		link  connector
		rules policy.Messaging
		want  []string
	}{
		"queue and topic": {want: numbers(5)},
		"topic alone":     {link: connector{Excluded: queues(">")}, want: numbers(5)},
		"local": {link: connector{Excluded: queues(">")}, rules: policy.Messaging{
			NoStandardVirtualTopic: true, VirtualTopics: []policy.VirtualTopic{{Name: "VirtualTopic.>", Local: true}},
		}},
		"virtual demand": {link: connector{Excluded: queues(">"), VirtualDemand: true}, rules: policy.Messaging{AdviseVirtualDemand: true}, want: numbers(5)},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.link.URI = to("b")
			b := startWith(t, broker.Config{Name: "b", Messaging: c.rules})
			consumer := b.client().listen(books)
			if !c.link.VirtualDemand {
				b.client().listen(sales)
			}
			start(t, "a", c.link).client().send(sales, numbers(5)...)
			require.Equal(t, c.want, texts(consumer), name)
		})
	}
}

func TestProducersBehindOneLinkDoNotShareTheirKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := start(t, "hub")
		edge := startWith(t, broker.Config{
			Name: "edge", NetworkConnectors: []connector{{URI: to("hub")}},
			Authenticate: func(c broker.Credentials) (broker.Identity, error) { return anybody(c.User), nil },
		})
		consumer := hub.client().listen(jms.Queue("q"))
		for i, sender := range []client{hub.client(), edge.client(jms.Credentials("ann", "p")), edge.client(jms.Credentials("bob", "p"))} {
			for range 2 {
				sender.sendMessage(jms.Queue("q"), &jms.Message{Properties: jms.Properties{"text": strconv.Itoa(i), "_AMQ_DUPL_ID": "order-1"}})
			}
		}
		require.Equal(t, numbers(3), texts(consumer))
	})
}

type anybody string

func (a anybody) Name() string                             { return string(a) }
func (anybody) May(broker.Operation, address.Address) bool { return true }

func TestAResendIsDroppedAfterALostConfirmation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, a := start(t, "b"), start(t, "a", connector{URI: to("b")})
		// One producer that alternates leaves a gap after each message of a queue.
		producer, err := a.client().NewProducer(t.Context(), jms.Destination{})
		require.NoError(t, err)
		for _, text := range numbers(400) {
			for _, queue := range list("orders", "other") {
				_, err := producer.SendTo(t.Context(), jms.Queue(queue), &jms.Message{Properties: jms.Properties{"text": text}})
				require.NoError(t, err)
			}
		}
		a.loseConfirmations("orders")
		b.admin().SetFaults(broker.Faults{BeforeSend: func(*broker.Message) error { return broker.ErrHold }})
		b.client().listen(orders, jms.Selector("text = 'none'"))
		b.admin().SetFaults(broker.Faults{})
		require.Equal(t, []int{400, 400}, []int{a.depth("orders"), b.depth("orders")})
		b.stop()
		a.admin().SetFaults(broker.Faults{})
		b.start()

		got := all(b.client().listen(orders))
		require.Len(t, got, 400)
		require.LessOrEqual(t, got[0].DeliveryCount, 2)
		require.Zero(t, a.depth("orders"))
		require.Equal(t, uint64(400), b.admin().Stats().Totals.Duplicates)
	})
}

func TestAMessageStaysAtItsSourceUntilItIsStored(t *testing.T) {
	for _, trouble := range []error{broker.ErrHold, errors.New("not today")} {
		synctest.Test(t, func(t *testing.T) {
			b, a := start(t, "b"), start(t, "a", connector{URI: to("b"), Static: queues("orders", "other")})
			b.admin().SetFaults(broker.Faults{BeforeSend: func(m *broker.Message) error {
				if m.Destination == address.Queue("orders") {
					return trouble
				}
				return nil
			}})
			a.client().send(orders, numbers(3)...)
			a.client().send(jms.Queue("other"), "passes")
			require.Equal(t, []int{3, 0, 1}, []int{a.depth("orders"), b.depth("orders"), b.depth("other")})

			b.admin().SetFaults(broker.Faults{})
			require.Equal(t, numbers(3), texts(b.client().listen(orders)))
			require.Zero(t, a.depth("orders"))
			require.Equal(t, uint64(1), a.link().Connects)
		})
	}
}

func TestWhatABrokenLinkLeftUnconfirmedIsMarkedAsRedelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, a := start(t, "b"), start(t, "a", connector{URI: to("b"), Static: queues("orders")})
		b.admin().SetFaults(broker.Faults{BeforeSend: func(*broker.Message) error { return broker.ErrHold }})
		a.client().send(orders, "one")
		require.Equal(t, int64(1), a.link().InFlight)
		b.stop()
		require.True(t, all(a.client().listen(orders))[0].Redelivered())
	})
}

func TestAMessageTooLargeForTheOtherBrokerBecomesADeadLetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, "b")
		a := start(t, "a", connector{URI: "static:(vm://b?wireFormat.maxFrameSize=4096)", Static: queues("orders")})
		a.client().sendMessage(orders, jms.NewBytesMessage(make([]byte, 5000)))
		a.client().send(orders, "small")
		require.Equal(t, []int{1, 1}, []int{a.depth("ActiveMQ.DLQ"), b.depth("orders")})
	})
}

func TestForwardingGoesOnAfterAnOperatorDeletesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, a := start(t, "b"), start(t, "a", connector{URI: to("b")})
		consumer := b.client().listen(orders)
		require.NoError(t, a.admin().RemoveDestination(address.Queue("orders")))
		a.client().send(orders, "one")
		require.Equal(t, list("one"), texts(consumer))
	})
}

func TestALinkMovesToTheSlaveAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		master, slave := start(t, "master"), start(t, "slave")
		a := startWith(t, broker.Config{
			Name: "a", Logger: slog.New(slog.NewTextHandler(&log, nil)),
			NetworkConnectors: []connector{{Name: "out", URI: "masterslave:(vm://master,vm://slave)", Static: queues("orders")}},
		})
		require.Equal(t, "master", a.link().Peer)
		require.Empty(t, slave.admin().Stats().Links)
		master.stop()
		a.client().send(orders, "one")
		require.Equal(t, 1, slave.depth("orders"))

		slave.stop()
		link := a.link()
		require.False(t, link.Up)
		require.Contains(t, link.Error, "slave")
		require.Equal(t, uint64(2), link.Connects)
		a.stop()
		require.Regexp(t, `(?s)network link up.*peer=master.*network link down.*network link up.*peer=slave`, log.String())
	})
}

func TestALinkToItselfStaysDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.Contains(t, start(t, "a", connector{URI: to("a")}).link().Error, "this broker's id")
	})
}

func TestPermissionsHoldAcrossALink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		everyone, staff := list("links", "staff"), list("staff")
		realm, err := auth.New(auth.Config{
			Users: []auth.User{{Name: "link", Password: `p\ä ss`, Groups: list("links")}, {Name: "ann", Password: "pw", Groups: staff}},
			Permissions: &auth.Permissions{Rules: []auth.Rule{
				{Match: address.Queue("orders"), Grant: auth.Grant{Read: everyone, Write: everyone, Admin: everyone}},
				{Match: address.Queue("wages"), Grant: auth.Grant{Read: staff, Write: staff, Admin: staff}},
				{Match: address.Topic("ActiveMQ.Advisory.>"), Grant: auth.Grant{Read: everyone, Write: everyone, Admin: everyone}},
			}},
		})
		require.NoError(t, err)
		b := startWith(t, broker.Config{Name: "b", Authenticate: realm.Authenticate})
		for _, duplex := range []bool{false, true} {
			stranger := start(t, "stranger", connector{URI: to("b"), Duplex: duplex, User: "link", Password: "wrong"})
			require.Contains(t, stranger.link().Error, "SecurityException")
			stranger.stop()
		}

		a := start(t, "a", connector{URI: to("b"), Duplex: true, RemoteUser: "link", RemotePassword: `p\ä ss`})
		ann, wages := b.client(jms.Credentials("ann", "pw")), jms.Queue("wages")
		for _, queue := range []jms.Destination{orders, wages} {
			ann.send(queue, "out")
			consumer := a.client().listen(queue)
			require.Equal(t, queue == orders, len(texts(consumer)) == 1, "reading %s", queue)
			require.NoError(t, consumer.Close())
			a.client().send(queue, "in")
			texts(ann.listen(queue))
		}
		require.Equal(t, []int{0, 1}, []int{a.depth("orders"), a.depth("wages")})
		require.Contains(t, a.link().Error, `no write permission on "queue://wages"`)
	})
}

// These bytes are what the first release with links stored. They are never rewritten.
func TestStoredFormatVersion1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, a := start(t, "b"), start(t, "a")
		a.client(jms.ClientID("NC_b_inbound_a")).listen(prices, jms.Durable("NC-DS_a_prices"))
		a.client().send(prices, "kept")
		a.stop()
		stored, err := a.config.Store.Acquire(t.Context())
		require.NoError(t, err)
		written := make(chan error, 1)
		stored.Submit(&store.Batch{Ops: []store.Op{
			{Kind: store.PutValue, Value: &store.Value{Space: "network", Name: "id", Data: []byte(`{"version":1,"id":"ID:first","name":"a"}`)}},
			{Kind: store.PutValue, Value: &store.Value{Space: "network-peer", Name: "NC_b_inbound_a", Data: []byte(`{"version":1,"ids":["ID:b"]}`)}},
			{Kind: store.PutValue, Value: &store.Value{Space: "network-durable", Name: "0", Data: []byte(
				`{"version":1,"link":"NC_b_inbound_a","connector":"NC","topic":"topic://prices","path":["ID:b"],"clientId":"books","name":"all"}`)}},
		}}, func(err error) { written <- err })
		require.NoError(t, errors.Join(<-written, stored.Close()))

		require.NoError(t, b.client(jms.ClientID("books")).listen(prices, jms.Durable("all")).Close())
		a.config.NetworkConnectors = []connector{{URI: to("b")}}
		a.start()
		require.Equal(t, int64(1), b.admin().Subscriptions()[0].Messages)
		twin := startWith(t, broker.Config{Name: "twin", ID: "ID:first", NetworkConnectors: []connector{{URI: to("a")}}})
		require.Contains(t, twin.link().Error, "this broker's id")
	})
}
