package console_test

import (
	"encoding/json"
	"encoding/xml"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/console"
	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

const (
	brokerBean = "org.apache.activemq:type=Broker,brokerName=localhost"
	queueBean  = brokerBean + ",destinationType=Queue,destinationName="
	readPath   = "GET /api/jolokia/read/"
)

type jolokiaAnswer struct {
	Status         int
	Value, Request json.RawMessage
	ErrorType      string `json:"error_type"`
}

// busy has three orders, of which a consumer holds one, and a durable subscription that is offline with one message.
func busy(t *testing.T) site {
	s := open(t)
	s.subscribe("prices")
	s.publish(text("orders,topic://prices", "1", nil), text("orders", "2", nil), text("orders", "3", nil))
	consumer, err := s.session(jms.ClientID("till")).NewConsumer(t.Context(), jms.Queue("orders"), jms.Prefetch(1), framework.StrictPrefetch)
	require.NoError(t, err)
	_, err = consumer.Receive(t.Context())
	require.NoError(t, err)
	return s
}

func (s site) requireValue(want, line string) {
	s.t.Helper()
	got := fetch[jolokiaAnswer](s, line)
	require.Equal(s.t, http.StatusOK, got.Status, "%s: %s", line, got.ErrorType)
	require.JSONEq(s.t, want, string(got.Value), line)
}

func TestJolokiaReadsByGet(t *testing.T) {
	s := busy(t)
	const orders = "org.apache.activemq:brokerName=localhost,destinationName=orders,destinationType=Queue,type=Broker"
	for path, want := range map[string]string{
		"read/" + queueBean + "orders/QueueSize":                           `3`,
		"READ/" + orders + "/QueueSize,InFlightCount/":                     `{"QueueSize":3,"InFlightCount":1}`,
		"?p=/read/" + orders + "/ConsumerCount":                            `1`,
		"read/" + orders + "/*/Name":                                       `"orders"`,
		"read/" + orders + "/Name,Colour?ignoreErrors=true":                `{"Name":"orders"}`,
		"read/" + queueBean + "ord%3Fr*/QueueSize,Colour":                  `{"` + orders + `":{"QueueSize":3}}`,
		"read/org.apache.*:*/TotalMessageCount":                            `{"org.apache.activemq:brokerName=localhost,type=Broker":{"TotalMessageCount":4}}`,
		"read/" + brokerBean + "/Queues":                                   `[{"objectName":"` + orders + `"}]`,
		"read/" + brokerBean + "/Queues/0/objectName":                      `"` + orders + `"`,
		"read/" + brokerBean + ",service=Health/CurrentStatus":             `"Good"`,
		"search/" + queueBean + "*":                                        `["` + orders + `"]`,
		"search/java.lang:*":                                               `[]`,
		"list?maxDepth=1":                                                  `{"org.apache.activemq":1}`,
		"list/" + strings.Replace(orders, ":", "/", 1) + "/attr/Name/type": `"java.lang.String"`,
	} {
		s.requireValue(want, "GET /api/jolokia/"+path)
	}
	for _, path := range []string{"", "/", "/version"} {
		require.Contains(t, string(fetch[jolokiaAnswer](s, "GET /api/jolokia"+path).Value), `"protocol"`)
	}
}

func TestJolokiasHealthIsNotGoodWhileASendWaits(t *testing.T) {
	s := open(t)
	s.admin.SetFaults(broker.Faults{BeforeSend: func(*broker.Message) error { return broker.ErrHold }})
	producer, err := s.session().NewProducer(t.Context(), jms.Queue("q"), jms.Persistent(false))
	require.NoError(t, err)
	_, err = producer.Send(t.Context(), jms.NewTextMessage("x"))
	require.NoError(t, err)
	require.Eventually(t, func() bool { return s.admin.Stats().Parked > 0 }, time.Minute, time.Millisecond)
	s.requireValue(`"Getting Worried {sends are waiting for room}"`, readPath+brokerBean+",service=Health/CurrentStatus")
	s.admin.SetFaults(broker.Faults{})
}

func TestJolokiaFindsAQueueWhateverItsName(t *testing.T) {
	s := open(t)
	for name, inPath := range map[string]string{
		"a/b//c/": "a!/b!/!/c!/", "x/../y": "x!/..!/y", "wow!": "wow!!", "two words": "two+words", "c++": "c++", "é%": "%C3%A9%25",
		`k:v='1'?"`: "k_v&amp;_1_&qe;_", "star*": "star&ast;", "under_score": "under_score",
	} {
		s.publish(text(name, "", nil))
		quoted, err := json.Marshal(name)
		require.NoError(t, err)
		s.requireValue(string(quoted), readPath+queueBean+inPath+"/Name")
	}
}

func TestJolokiasReferencesLeadToSubscriptions(t *testing.T) {
	s := busy(t)
	for bean, want := range map[string]string{
		queueBean + "orders": `{"ClientId":"till","DestinationName":"orders","Active":true,"PendingQueueSize":2}`,
		brokerBean + ",destinationType=Topic,destinationName=prices": `{"ClientId":"desk","DestinationName":"prices","Active":false,"PendingQueueSize":1}`,
	} {
		references := fetch[struct{ Value []struct{ ObjectName string } }](s, readPath+bean+"/Subscriptions").Value
		require.Len(t, references, 1)
		s.requireValue(want, readPath+url.PathEscape(references[0].ObjectName)+"/ClientId,DestinationName,Active,PendingQueueSize")
	}
}

func TestJolokiaAnswersEachRequestOfABulkByItself(t *testing.T) {
	s := busy(t)
	const pattern = "org.apache.activemq:brokerName=*,destinationName=*,destinationType=Topic,type=Broker"
	for _, path := range []string{"/api/jolokia/read", "/api/jolokia/?ignoreErrors=true&canonicalNaming=false"} { // Telegraf's and Metricbeat's
		answers := fetch[[]jolokiaAnswer](s, "POST "+path+" \uFEFF"+`[
			{"type": "read", "mbean": "java.lang:type=Runtime", "attribute": "Uptime"},
			{"type": "READ", "mbean": "`+pattern+`", "attribute": ["EnqueueCount"], "config": {"canonicalNaming": true}},
			{"type": "read", "mbean": 7}, null,
			{"type": "read", "mbean": "`+brokerBean+`", "attribute": "TotalConsumerCount"}]`)
		var statuses []int
		for _, answer := range answers {
			statuses = append(statuses, answer.Status)
		}
		require.Equal(t, []int{404, 200, 400, 400, 200}, statuses)
		require.JSONEq(t, `{"type":"read","mbean":"java.lang:type=Runtime","attribute":"Uptime"}`, string(answers[0].Request))
		require.JSONEq(t, `{"type":"read","mbean":"`+pattern+`","attribute":["EnqueueCount"]}`, string(answers[1].Request))
		require.JSONEq(t, `{"org.apache.activemq:brokerName=localhost,destinationName=prices,destinationType=Topic,type=Broker":{"EnqueueCount":1}}`, string(answers[1].Value))
		require.Equal(t, "1", string(answers[4].Value))
	}
}

func TestJolokiaRefusesChangesAndBadRequests(t *testing.T) {
	s := busy(t)
	for line, want := range map[string]string{
		"GET /api/jolokia/exec/" + queueBean + "orders/purge":                                     "SecurityException",
		"GET /api/jolokia/write/" + brokerBean + "/MemoryLimit/1":                                 "SecurityException",
		`POST /api/jolokia {"type":"EXEC","mbean":"` + queueBean + `orders","operation":"purge"}`: "SecurityException",
		`POST /api/jolokia {"type":"version","target":{"url":"service:jmx:rmi:"}}`:                "SecurityException",
		readPath + queueBean + "typo/QueueSize":                                                   "InstanceNotFoundException",
		readPath + strings.Replace(queueBean, "localhost", "other", 1) + "orders":                 "InstanceNotFoundException",
		"GET /api/jolokia/list/java.lang":                                                         "InstanceNotFoundException",
		readPath + queueBean + "orders/Colour":                                                    "AttributeNotFoundException",
		readPath + queueBean + "orders/Name,Colour":                                               "AttributeNotFoundException",
		readPath + queueBean + "*/Colour":                                                         "AttributeNotFoundException",
		readPath + brokerBean + "/Queues/9":                                                       "AttributeNotFoundException",
		readPath:                                                                                  "MalformedObjectNameException",
		readPath + brokerBean + ",type=Broker":                                                    "MalformedObjectNameException",
		readPath + queueBean + strings.Repeat("*a", 9000):                                         "MalformedObjectNameException",
		"GET /api/jolokia/reed":                                                                   "IllegalArgumentException",
	} {
		require.Contains(t, fetch[jolokiaAnswer](s, line).ErrorType, want, line)
	}
	for body, status := range map[string]int{"": 400, "{": 400, "[{}] x": 400, "[" + strings.Repeat("0,", 10_000) + "0]": 413, strings.Repeat(" ", 4<<20+1): 413} {
		require.Equal(t, status, s.do("POST /api/jolokia "+body).status)
	}
	require.Equal(t, http.StatusMethodNotAllowed, s.do("DELETE /api/jolokia").status)
	require.Len(t, s.admin.Destinations(), 2)
	require.Len(t, s.bodies("queue=orders"), 3)
}

func TestAStandbysBeanSaysThatItIsOne(t *testing.T) {
	settings := brokerConfig(t)
	settings.Store = waiting{}
	b, err := broker.New(settings)
	require.NoError(t, err)
	s := serve(t, b, console.Config{})
	s.requireValue("true", readPath+brokerBean+"/Slave")
	require.Equal(t, http.StatusNotFound, fetch[jolokiaAnswer](s, readPath+queueBean+"orders/QueueSize").Status)
	require.Equal(t, http.StatusServiceUnavailable, s.do("GET /admin/xml/queues.jsp").status)
}

func TestAMonitoringToolMayNameAnyOriginButABrowserMayNot(t *testing.T) {
	tool := busy(t).with("Origin", "http://keda.example")
	for _, line := range []string{readPath + queueBean + "orders/QueueSize", `POST /api/jolokia {"type":"version"}`, "GET /admin/xml/queues.jsp"} {
		got := tool.do(line)
		require.Equal(t, http.StatusOK, got.status, line)
		require.Empty(t, got.header.Get("Access-Control-Allow-Origin"))
		for _, browser := range []site{
			tool.with("Sec-Fetch-Site", "cross-site"), tool.with("User-Agent", "Mozilla/5.0").with("Accept-Language", "en"), tool.with("Host", "rebound.example"),
		} {
			require.Equal(t, http.StatusForbidden, browser.do(line).status, "%s with %v", line, browser.header)
		}
	}
}

func TestTheXMLPages(t *testing.T) {
	s := busy(t)
	for page, want := range map[string]string{
		"queues": `<queues> <queue name="orders"> <stats size="3" consumerCount="1" enqueueCount="3" dequeueCount="0"></stats> </queue> </queues>`,
		"topics": `<topics> <topic name="prices"> <stats size="1" consumerCount="0" enqueueCount="1" dequeueCount="0"></stats> </topic> </topics>`,
		"subscribers": `<subscribers> <subscriber clientId="desk" subscriptionName="sub" connectionId="NOTSET" destinationName="prices" selector="" active="no"> ` +
			`<stats pendingQueueSize="1" dispatchedQueueSize="0" dispatchedCounter="0" enqueueCounter="1" dequeueCounter="0"></stats> </subscriber> </subscribers>`,
	} {
		require.Equal(t, want, strings.Join(strings.Fields(s.ok("GET /admin/xml/"+page+".jsp")), " "))
	}
	require.Equal(t, http.StatusNotFound, s.do("GET /admin/xml/other.jsp").status)

	s = open(t)
	require.Equal(t, "<queues></queues>", s.ok("GET /admin/xml/queues.jsp"))
	const name = `<a b="&amp;">'`
	s.publish(text(name, "", nil))
	var page struct {
		Queue struct {
			Name string `xml:"name,attr"`
		} `xml:"queue"`
	}
	require.NoError(t, xml.Unmarshal([]byte(s.ok("GET /admin/xml/queues.jsp")), &page))
	require.Equal(t, name, page.Queue.Name)
}
