package console_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/jms"
)

// crowded has n queues, each with a consumer, a message, a dead letter and a job.
func crowded(b *testing.B, n int) site {
	s := open(b)
	session := s.session()
	var messages []*broker.Message
	for i := range n {
		name := fmt.Sprintf("shop:%05d", i) // which is rewritten in a bean's name
		_, err := session.NewConsumer(b.Context(), jms.Queue(name), jms.Prefetch(0))
		require.NoError(b, err)
		messages = append(messages, text(name, "x", nil), deadLetter(name, "x", fmt.Sprintf("order %d: HTTP 503", i)),
			text(name, "x", map[string]any{"AMQ_SCHEDULED_DELAY": int64(3_600_000)}))
	}
	s.publish(messages...)
	return s
}

// readingEach is a bulk with a request for each bean that a search finds.
func (s site) readingEach(pattern, attribute string) string {
	var requests []string
	for _, name := range fetch[struct{ Value []string }](s, "GET /api/jolokia/search/"+pattern).Value {
		requests = append(requests, fmt.Sprintf(`{"type":"read","mbean":%q,"attribute":%q}`, name, attribute))
	}
	require.NotEmpty(s.t, requests)
	return "POST /api/jolokia [" + strings.Join(requests, ",") + "]"
}

// BenchmarkManyQueues shows how the pages' and the monitoring tools' requests grow with the broker.
func BenchmarkManyQueues(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			s := crowded(b, n)
			var last broker.Job
			for job, err := range s.admin.Jobs() {
				require.NoError(b, err)
				last = job
			}
			for _, request := range [][2]string{
				{"totals", "GET broker"},
				{"queues", "GET destinations?kind=queue&sort=messages&limit=50"},
				{"queue", "GET destination?destination=shop:00007"},
				{"messages", "GET messages?queue=shop:00007"},
				{"its consumers", "GET consumers?destination=shop:00007"},
				{"connections", "GET connections"},
				{"consumers", "GET consumers?limit=25"},
				{"dead letters", "GET dead-letters?limit=50"},
				{"jobs", "GET jobs?limit=50"},
				{"job", "GET job?id=" + url.QueryEscape(last.ID)},
				{"xml", "GET /admin/xml/queues.jsp"},
				{"jolokia one", readPath + queueBean + "ActiveMQ.DLQ/QueueSize"},
				{"jolokia pattern", readPath + queueBean + "*/QueueSize,EnqueueCount,ConsumerCount,DispatchCount,DequeueCount,ProducerCount,InFlightCount"},
				{"jolokia all attributes", readPath + queueBean + "*"},
				{"jolokia bulk of queues", s.readingEach(queueBean+"shop*", "QueueSize")},
				{"jolokia bulk of consumers", s.readingEach(brokerBean+",endpoint=Consumer,*", "Active")},
			} {
				b.Run(request[0], func(b *testing.B) {
					for b.Loop() {
						require.False(b, strings.Contains(s.ok(request[1]), "error_type"))
					}
				})
			}
		})
	}
}
