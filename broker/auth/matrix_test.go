package auth_test

import (
	"cmp"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/jms"
)

var (
	secretQueue, secretTopic = jms.Queue("secret"), jms.Topic("secret")
	queueAddress             = address.Queue("secret")
	topicAddress             = address.Topic("secret")
)

// operation is tried on a site whose secret queue holds one message.
type operation struct {
	name  string
	needs jms.Capabilities
	try   func(client) error
	// method and path are its form in REST, if it has one.
	method, path string
	// happened asks the broker itself. It is nil if the operation leaves no trace.
	happened func(site) bool
}

func enqueued(a address.Address, count uint64) func(site) bool {
	return func(s site) bool { return s.stats(a).Enqueued == count }
}

func exists(a address.Address, want bool) func(site) bool {
	return func(s site) bool {
		_, found := s.admin.Destination(a)
		return found == want
	}
}

var operations = []operation{
	{
		name: "send to a queue", needs: jms.Queues, method: http.MethodPost, path: "secret?type=queue",
		try: func(c client) error { return c.send(secretQueue, "x") }, happened: enqueued(queueAddress, 2),
	},
	{
		name: "publish to a topic", method: http.MethodPost, path: "secret",
		try: func(c client) error { return c.send(secretTopic, "x") }, happened: enqueued(topicAddress, 1),
	},
	{
		name: "send in a transaction", needs: jms.Transactions, happened: enqueued(queueAddress, 2),
		try: func(c client) (err error) {
			c.session, err = c.NewSession(jms.Transacted)
			if err != nil {
				return err
			}
			return cmp.Or(c.send(secretQueue, "x"), c.session.Commit(c.ctx))
		},
	},
	{
		name: "schedule", needs: jms.Delays, method: http.MethodPost, path: "secret?type=queue&AMQ_SCHEDULED_DELAY=3600000",
		try: func(c client) error { return c.send(secretQueue, "x", jms.Delay(time.Hour)) },
		happened: func(s site) bool {
			for _, err := range s.admin.Jobs() {
				return err == nil
			}
			return false
		},
	},
	{
		name: "create by sending", method: http.MethodPost, path: "fresh",
		try: func(c client) error { return c.send(jms.Topic("fresh"), "x") }, happened: exists(address.Topic("fresh"), true),
	},
	{
		name: "consume", needs: jms.Queues, method: http.MethodGet, path: "secret?type=queue",
		try: func(c client) error {
			consumer, err := c.session.NewConsumer(c.ctx, secretQueue)
			if err == nil {
				_, err = consumer.Receive(c.ctx)
			}
			return err
		},
		happened: func(s site) bool { return s.stats(queueAddress).Dispatched > 0 },
	},
	{
		name: "browse", needs: jms.Browsing,
		try: func(c client) (err error) {
			for _, err = range c.Browse(c.ctx, secretQueue) {
			}
			return err
		},
	},
	{
		name: "subscribe", method: http.MethodGet, path: "secret?readTimeout=1&clientId=c",
		try:      func(c client) error { return c.subscribe(secretTopic) },
		happened: func(s site) bool { return s.stats(topicAddress).Consumers == 1 },
	},
	{
		name: "subscribe to everything", method: http.MethodGet, path: "%3E?readTimeout=1&oneShot=true",
		try: func(c client) error { return c.subscribe(jms.Topic(">")) },
	},
	{
		name: "subscribe durably", needs: jms.DurableSubscriptions,
		try:      func(c client) error { return c.subscribe(secretTopic, jms.Durable("d")) },
		happened: func(s site) bool { return s.stats(topicAddress).Consumers == 1 },
	},
	{
		name: "remove a queue", needs: jms.DestinationRemoval,
		try: func(c client) error { return c.DeleteDestination(c.ctx, secretQueue) }, happened: exists(queueAddress, false),
	},
	{
		name: "use a temporary queue", needs: jms.TemporaryDestinations,
		try: func(c client) error {
			temporary, err := c.NewTemporaryQueue(c.ctx)
			if err != nil {
				return err
			}
			return c.subscribe(temporary)
		},
	},
}

func TestEachOperationOnEachProtocolAsEachUser(t *testing.T) {
	permissions := sitePermissions()
	permissions.Temporary = &auth.Grant{Read: []string{"inside"}, Write: []string{"inside"}, Admin: []string{"inside"}}
	for _, scheme := range []string{"tcp", "stomp", "amqp", "mqtt", "http", "stomp+ws", "mqtt+ws", "rest"} {
		for _, op := range operations {
			if scheme == "rest" && op.method == "" || scheme != "rest" && !capabilities(t, scheme).Has(op.needs) {
				continue
			}
			t.Run(scheme+"/"+op.name, func(t *testing.T) {
				t.Parallel()
				s := newSite(t, permissions)
				require.NoError(t, s.connect(insider).send(secretQueue, "first"))
				for _, attempt := range []struct {
					as   user
					want error
				}{{nobody, jms.ErrLoginRefused}, {impostor, jms.ErrLoginRefused}, {outsider, refusalOn(scheme, op)}, {insider, nil}} {
					err := s.attempt(scheme, attempt.as, op)
					require.ErrorIs(t, err, attempt.want, "as %q", attempt.as.name)
					if err != nil {
						assert.NotContains(t, err.Error(), secretWord)
					}
					if op.happened != nil {
						require.Equal(t, attempt.want == nil, op.happened(s), "as %q", attempt.as.name)
					}
				}
			})
		}
	}
}

func capabilities(t *testing.T, scheme string) jms.Capabilities {
	factory, err := jms.NewConnectionFactory(scheme + "://127.0.0.1:1")
	require.NoError(t, err)
	defer factory.Close()
	return factory.Capabilities()
}

// refusalOn allows for MQTT 3.1.1, whose only answer to a forbidden publish is to hang up.
func refusalOn(scheme string, op operation) error {
	if (scheme == "mqtt" || scheme == "mqtt+ws") && op.method == http.MethodPost {
		return jms.ErrConnectionLost
	}
	return jms.ErrForbidden
}

func (s site) attempt(scheme string, as user, op operation) error {
	if scheme == "rest" {
		return s.rest(as, op.method, op.path)
	}
	c, err := s.tryConnect(scheme, as, jms.ClientID("of-"+as.name))
	if err != nil {
		return err
	}
	return op.try(c)
}
