package console_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/console"
)

func TestARemovalSparesAMessageThatTookAShownOnesPlace(t *testing.T) {
	const queue, subscription = `"queue":"q"`, `"clientId":"desk","subscription":"sub"`
	for _, route := range []struct{ query, source, change string }{
		{"destination=q", queue, `remove {"destination":"q"`},
		{"destination=topic://prices", subscription, `remove {"destination":"topic://prices"`},
		{"clientId=desk&subscription=sub", subscription, "unsubscribe {" + subscription},
	} {
		s := open(t)
		line := func() string { return fmt.Sprintf(`%s,"atMost":%s}`, route.change, s.ok("GET removal?"+route.query)) }
		s.subscribe("prices")
		s.publish(text("q,topic://prices", "shown", nil))
		stale := line()
		require.Equal(t, 1, s.change("delete {"+route.source+`,"all":true}`))
		s.publish(text("q,topic://prices", "never shown", nil))

		require.Equal(t, http.StatusConflict, s.do("POST "+stale).status, stale)
		require.EqualValues(t, 1, fetch[console.Removal](s, "GET removal?"+route.query).Messages)
		require.Equal(t, 1, s.change(line()))
		require.Equal(t, http.StatusNotFound, s.do("GET removal?"+route.query).status)
	}
}

func TestRemovingATopicCountsEverySubscriptionThatGoesWithIt(t *testing.T) {
	s := open(t)
	s.change(`create {"destination":"topic://prices"}`)
	removal := func() string { return s.ok("GET removal?destination=topic://prices") }
	remove := func(shown string) int {
		return s.do(`POST remove {"destination":"topic://prices","atMost":` + shown + "}").status
	}
	unsubscribed := removal()
	s.subscribe("prices,news")
	require.Equal(t, http.StatusConflict, remove(unsubscribed))

	s.publish(text("topic://prices,topic://news", "1", nil))
	require.Contains(t, removal(), `"messages":2,"subscriptions":1`)
	require.Equal(t, http.StatusConflict, remove(`{"messages":1,"subscriptions":1}`))
	require.Equal(t, http.StatusOK, remove(removal()))
	require.Empty(t, s.admin.Subscriptions())
}

func TestRemovingATopicDeletesNoMessageOfAForbiddenOne(t *testing.T) {
	settings := brokerConfig(t)
	settings.Authenticate = realm(t, &auth.Permissions{Rules: []auth.Rule{
		grant("root", address.Topic(">"), true, true), grant("clerk", address.Topic("prices"), true, true),
	}}, "root", "clerk")
	s := start(t, settings, console.Config{})
	root, clerk := s.as("root"), s.as("clerk")
	root.subscribe("prices,secret")
	root.change(`send {"destination":"topic://secret","body":"hush"}`)

	require.Equal(t, http.StatusForbidden, clerk.do("GET removal?destination=topic://prices").status)
	require.Equal(t, http.StatusForbidden, clerk.do(`POST remove {"destination":"topic://prices"}`).status)
	require.Equal(t, []string{"hush"}, root.bodies("clientId=desk&subscription=sub"))
	root.change(`remove {"destination":"topic://prices"}`)
}
