package console_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/broker/store"
	"github.com/petrel/petrel/broker/store/journal"
	"github.com/petrel/petrel/broker/store/memory"
	"github.com/petrel/petrel/broker/store/snapshot"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

func TestSendBrowseMoveDelete(t *testing.T) {
	s := open(t)
	for i, body := range []string{"apple", "Banana", "cherry", "date"} {
		s.change(fmt.Sprintf(`send {"destination":"in","body":%q,"properties":{"n":%d,"big":9007199254740993},"correlationId":"c"}`, body, i))
	}
	require.Equal(t, []string{"cherry", "date"}, s.bodies("queue=in&selector=n>1"))
	require.Equal(t, []string{"Banana"}, s.bodies("queue=in&search=bAN"))
	page := fetch[console.Page[console.Message]](s, "GET messages?queue=in&offset=1&limit=1")
	require.True(t, page.More)
	id := page.Items[0].ID
	m := fetch[console.Message](s, "GET message?queue=in&id="+url.QueryEscape(id))
	require.Equal(t, map[string]string{"n": "1", "big": "9007199254740993"}, m.Properties)
	require.Equal(t, []any{"Banana", "c", true, uint8(4)}, []any{m.Body, m.CorrelationID, m.Persistent, m.Priority})

	require.Equal(t, 1, s.change(`move {"queue":"in","ids":["`+id+`"],"to":"out"}`))
	require.Equal(t, 1, s.change(`delete {"queue":"in","selector":"n = 0"}`))
	require.Equal(t, []string{"Banana"}, s.bodies("queue=out"))
	require.Equal(t, []string{"cherry", "date"}, s.bodies("queue=in"))
	require.Equal(t, 2, s.change(`delete {"queue":"in","all":true}`))

	s.change(`pause {"destination":"out"}`)
	require.True(t, fetch[console.Destination](s, "GET destination?destination=out").Paused)
	s.change(`remove {"destination":"out"}`)
	require.Equal(t, http.StatusNotFound, s.do("GET destination?destination=out").status)
}

func TestLongBodyIsCutAndDownloads(t *testing.T) {
	s, body := open(t), "<script>"+strings.Repeat("€", 100_000)
	s.publish(text("q", body, nil))
	listed := fetch[console.Page[console.Message]](s, "GET messages?queue=q").Items[0]
	require.True(t, listed.Truncated)
	require.True(t, strings.HasPrefix(body, listed.Body))
	got := s.do("GET body?queue=q&id=" + url.QueryEscape(listed.ID))
	require.Equal(t, body, got.body)
	require.Equal(t, "application/octet-stream", got.header.Get("Content-Type"))
}

func TestBadRequestsChangeNothing(t *testing.T) {
	s := open(t)
	s.publish(text("q", "kept", nil))
	s.change(`send {"destination":"q","delayMillis":3600000}`)
	for line, cause := range map[string]string{
		`POST delete {"queue":"q"}`:                              `"all"`,
		`POST delete {"queue":"q","selector":" "}`:               `"all"`,
		`POST delete {"queue":"q","ids":[],"all":true}`:          "choose",
		`POST delete {"queue":"q","all":true,"selecter":"a=1"}`:  "selecter",
		`POST delete {"queue":"q","selector":"a = "}`:            "selector",
		`POST delete {"queue":"q","all":true} {}`:                "more than one",
		`POST delete {"all":true}`:                               "queue",
		`POST move {"queue":"q","all":true,"to":"topic://gone"}`: "one queue",
		`POST move {"queue":"q","all":true,"to":"a.>"}`:          "one queue",
		`POST move {"queue":"q","all":true}`:                     "one queue",
		`POST remove {"destination":">"}`:                        "wildcard",
		`POST cancel {}`:                                         "id",
		`POST disconnect {"id":""}`:                              "id",
		`POST send {"destination":"q","priority":10}`:            "priority",
		`POST send {"destination":"q","properties":{"p":[]}}`:    `"p"`,
		`POST send {"body":"x"}`:                                 "destination",
		`GET messages?queue=q&limit=1001`:                        "1000",
		`GET messages?queue=q&offset=-1`:                         "offset",
		`GET messages?queue=q&selector=%zz`:                      "URL-encoded",
		`GET destinations?sort=colour`:                           "inRate",
	} {
		got := s.do(line)
		require.Equal(t, http.StatusBadRequest, got.status, line)
		require.Contains(t, strings.ReplaceAll(got.body, `\`, ""), cause, line)
	}
	require.Equal(t, http.StatusRequestEntityTooLarge, s.do(`POST send {"body":"`+strings.Repeat("x", 16<<20)+`"}`).status)
	require.Equal(t, []string{"kept"}, s.bodies("queue=q"))
	require.Equal(t, 1, s.admin.Stats().Scheduled)
}

func TestDestinationsAreFilteredSortedAndPaged(t *testing.T) {
	s := open(t)
	s.publish(text("a.1", "", nil), text("a.2", "", nil), text("a.2", "", nil), text("b", "", nil))
	s.change(`create {"destination":"topic://a.3"}`)
	require.EqualValues(t, 4, fetch[console.Overview](s, "GET broker").Messages)
	for query, want := range map[string]string{
		"kind=queue&sort=messages": "a.2 a.1 b", "kind=topic": "a.3", "match=a.*": "a.1 a.2", "search=A.&offset=1&limit=1": "a.2",
	} {
		var names []string
		for _, d := range fetch[console.Page[console.Destination]](s, "GET destinations?"+query).Items {
			names = append(names, d.Address.Name)
		}
		require.Equal(t, want, strings.Join(names, " "), query)
	}
}

func TestDeadLettersAreGroupedAndRetried(t *testing.T) {
	const java = "java.lang.Throwable: Delivery[7] exceeds redelivery policy limit:RedeliveryPolicy {maximumRedeliveries = 6}, cause:"
	settings := brokerConfig(t)
	settings.Policies = []policy.Destination{{Match: address.Queue("mail"), DeadLetter: policy.DeadLetter{Individual: &policy.IndividualDeadLetters{QueueSuffix: ".failed"}}}}
	s := start(t, settings, console.Config{})
	own := deadLetter("mail", "d", java+"null")
	own.Destination.Name = "mail.failed"
	s.publish(deadLetter("orders", "a", "order 17: no stock"), deadLetter("orders", "b", java+"order 9f3a-1: no stock\n\tat Shop"),
		deadLetter("orders", "c", "timeout"), text("ActiveMQ.DLQ", "stray", nil), own)

	var groups []string
	for _, g := range fetch[console.Page[console.DeadLetters]](s, "GET dead-letters").Items {
		groups = append(groups, fmt.Sprintf("%d|%s|%s", g.Count, g.Origin.Name, g.Cause))
	}
	require.Equal(t, []string{"2|orders|order #: no stock", "1|orders|timeout", "1||No cause was recorded", "1|mail|Delivery[7] exceeds redelivery policy limit"}, groups)
	require.Equal(t, 2, s.change(`retry {"queue":"ActiveMQ.DLQ","origin":"orders","cause":"order #: no stock"}`))
	require.Equal(t, []string{"a", "b"}, s.bodies("queue=orders"))
	require.Equal(t, []string{"c", "stray"}, s.bodies("queue=ActiveMQ.DLQ"))
}

func TestSubscriptionsJobsAndSlowConsumers(t *testing.T) {
	s := open(t)
	s.subscribe("prices.>")
	s.change(`send {"destination":"topic://prices.tea","body":"3"}`)
	require.EqualValues(t, 1, fetch[console.Page[broker.SubscriptionStats]](s, "GET subscriptions").Items[0].Messages)
	require.Equal(t, []string{"3"}, s.bodies("clientId=desk&subscription=sub"))
	s.change(`unsubscribe {"clientId":"desk","subscription":"sub"}`)
	require.Empty(t, s.admin.Subscriptions())

	s.change(`send {"destination":"later","body":"wake","delayMillis":3600000}`)
	job := fetch[console.Page[console.Job]](s, "GET jobs").Items[0]
	require.Equal(t, "wake", job.Message.Body)
	require.Equal(t, 1, s.change(`cancel {"id":"`+job.ID+`"}`))

	s.publish(text("work", "1", nil), text("work", "2", nil))
	consumer, err := s.session(jms.ClientID("snail")).NewConsumer(t.Context(), jms.Queue("work"), jms.Prefetch(1), framework.StrictPrefetch)
	require.NoError(t, err)
	_, err = consumer.Receive(t.Context())
	require.NoError(t, err)
	slow := fetch[console.Page[console.Consumer]](s, "GET consumers?slow=true&destination=work").Items
	require.Len(t, slow, 1)
	require.Equal(t, "snail", slow[0].ClientID)
	require.Contains(t, s.ok("GET /metrics"), "\npetrel_slow_consumers 1\n")
	require.Equal(t, 1, s.change(`disconnect {"id":"`+slow[0].Connection+`"}`))
}

func TestMetricsKeepNamesAsText(t *testing.T) {
	s := open(t)
	s.publish(text("a\"} 1\nfake{x=\"", "", nil))
	metrics := s.ok("GET /metrics")
	require.Contains(t, metrics, `petrel_destination_messages{destination="a\"} 1\nfake{x=\"",kind="queue"} 1`)
	require.Contains(t, metrics, "# TYPE petrel_enqueued_total counter\npetrel_enqueued_total 1\n")
	require.NotContains(t, metrics, "\nfake")
}

// waiting is a standby's engine.
type waiting struct{ store.Engine }

func (waiting) Status() store.Status {
	return store.Status{Kind: "replicated", Role: store.Standby, Members: []store.Member{{ID: "n1", Role: store.Standby, Lag: 7}}}
}

func TestStandbyIsHealthyButNotReady(t *testing.T) {
	settings := brokerConfig(t)
	settings.Store = waiting{}
	b, err := broker.New(settings)
	require.NoError(t, err)
	s := serve(t, b, console.Config{})
	s.ok("GET /healthz")
	for _, line := range []string{"GET /readyz", "GET destinations", "GET /api/message/q"} {
		require.Equal(t, http.StatusServiceUnavailable, s.do(line).status, line)
	}
	require.Equal(t, waiting{}.Status(), fetch[console.Overview](s, "GET broker").Store)
	require.Contains(t, s.ok("GET /metrics"), `petrel_member_lag_batches{member="n1"} 7`)
	open(t).ok("GET /readyz")
}

// Messages shuttle between two queues, so any export that is not of one moment
// would miss some or hold some twice.
func TestExportOfABusyBrokerIsOfOneMoment(t *testing.T) {
	const total = 1500
	settings := brokerConfig(t)
	settings.Store = snapshot.NewLive(journal.New(journal.Config{Dir: t.TempDir(), Logger: settings.Logger}))
	t.Cleanup(func() { settings.Store.Close() })
	s := start(t, settings, console.Config{})
	var messages []*broker.Message
	for i := range total {
		messages = append(messages, text([]string{"left", "right"}[i%2], strconv.Itoa(i), nil))
	}
	s.publish(messages...)
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() {
		var err error
		for from, to := address.Queue("left"), address.Queue("right"); err == nil && ctx.Err() == nil; from, to = to, from {
			_, err = s.admin.Move(broker.Selection{Queue: from, Limit: 20}, to)
		}
		stopped <- err
	}()
	for range 5 {
		restored, err := memory.New().Acquire(ctx)
		require.NoError(t, err)
		totals, err := snapshot.Import(ctx, strings.NewReader(s.ok("POST export {}")), restored)
		require.NoError(t, err)
		require.EqualValues(t, total, totals.Messages)
	}
	stop()
	require.NoError(t, <-stopped)
}

// BenchmarkLargeBroker times the console's requests with 10,000 queues, of which one holds a million messages.
func BenchmarkLargeBroker(b *testing.B) {
	settings := brokerConfig(b)
	settings.Store = nil
	s := start(b, settings, console.Config{})
	for round := range 101 {
		messages := make([]*broker.Message, 10_000)
		for i := range messages {
			messages[i] = text("deep", strings.Repeat("x", 100), nil)
			if round == 0 {
				messages[i].Destination.Name = "queue." + strconv.Itoa(i)
			}
		}
		s.publish(messages...)
	}
	for _, path := range []string{"broker", "destinations?sort=messages", "messages?queue=deep", "messages?queue=deep&selector=a=1", "/metrics"} {
		b.Run(path, func(b *testing.B) {
			for b.Loop() {
				s.ok("GET " + path)
			}
		})
	}
}
