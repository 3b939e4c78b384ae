package console_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/console"
)

func TestAChangeLeavesWhatArrivedAfterTheCount(t *testing.T) {
	for _, choice := range []string{`"all":true`, `"selector":"JMSPriority < 5"`, `"cause":"failed"`} {
		for _, action := range []string{"delete {", "retry {", `move {"to":"other",`} {
			for _, before := range []int{0, 2} {
				s := open(t)
				s.change(`create {"destination":"ActiveMQ.DLQ"}`)
				for range before {
					s.publish(deadLetter("orders", "old", "failed"))
				}
				counted := fetch[console.Counted](s, `POST count {"queue":"ActiveMQ.DLQ",`+choice+"}")
				require.EqualValues(t, before, counted.Count)
				s.publish(deadLetter("orders", "new", "failed"))
				line := fmt.Sprintf(`%s"queue":"ActiveMQ.DLQ",%s,"upTo":%q}`, action, choice, counted.UpTo)
				require.Equal(t, before, s.change(line), line)
				require.Equal(t, []string{"new"}, s.bodies("queue=ActiveMQ.DLQ"), line)
			}
		}
	}
}

func TestARefNamesOneOfTwoCopiesWithOneID(t *testing.T) {
	s := open(t)
	s.publish(text("a,b", "copy", nil))
	s.change(`move {"queue":"b","all":true,"to":"a"}`)
	copies := fetch[console.Page[console.Message]](s, "GET messages?queue=a").Items
	require.Equal(t, copies[0].ID, copies[1].ID)
	require.Equal(t, 1, s.change(fmt.Sprintf(`delete {"queue":"a","refs":[%q]}`, copies[1].Ref)))
	s.ok("GET message?queue=a&ref=" + string(copies[0].Ref))
	require.Equal(t, http.StatusNotFound, s.do("GET message?queue=a&ref="+string(copies[1].Ref)).status)

	restarted := open(t)
	restarted.publish(text("a", "another", nil))
	require.Equal(t, http.StatusConflict, restarted.do(fmt.Sprintf(`POST delete {"queue":"a","refs":[%q]}`, copies[0].Ref)).status)
}

func TestAChangeWhoseConditionFailsChangesNothing(t *testing.T) {
	s := open(t)
	s.subscribe("prices")
	s.publish(text("q,topic://prices", "1", nil), text("q,topic://prices", "2", nil))
	for line, status := range map[string]int{
		`move {"queue":"q","all":true,"to":"typo","mustExist":true}`:       http.StatusPreconditionFailed,
		`remove {"destination":"q","atMost":{"messages":1}}`:               http.StatusConflict,
		`remove {"destination":"topic://prices","atMost":{"messages":1}}`:  http.StatusConflict,
		`unsubscribe {"clientId":"desk","subscription":"sub","atMost":{}}`: http.StatusConflict,
		`delete {"queue":"q","all":true,"limit":0}`:                        http.StatusBadRequest,
		`delete {"queue":"q","all":true,"refs":[]}`:                        http.StatusBadRequest,
		`delete {"queue":"q","all":true,"upTo":"7"}`:                       http.StatusBadRequest,
	} {
		require.Equal(t, status, s.do("POST "+line).status, line)
	}
	_, created := s.admin.Destination(address.Queue("typo"))
	require.False(t, created)
	require.Len(t, s.bodies("clientId=desk&subscription=sub"), 2)
	require.Equal(t, 1, s.change(`delete {"queue":"q","all":true,"limit":1}`))
	s.change(`remove {"destination":"q","atMost":{"messages":1}}`)
}

func TestPropertiesHaveTheTypesThatWereChosen(t *testing.T) {
	s := open(t)
	send := func(kind, value string) answer {
		return s.do(fmt.Sprintf(`POST send {"destination":%[1]q,"properties":{"p":{"type":%[1]q,"value":%q}}}`, kind, value))
	}
	for kind, value := range map[string]string{
		"string": "007", "boolean": "true", "byte": "-128", "short": "300", "int": "7", "long": "9007199254740993", "float": "1.5", "double": "120.5",
	} {
		require.Equal(t, http.StatusOK, send(kind, value).status, kind)
		listed := fetch[console.Page[console.Message]](s, "GET messages?queue="+kind).Items[0]
		m := fetch[console.Message](s, "GET message?queue="+kind+"&ref="+string(listed.Ref))
		require.Equal(t, []string{kind, value}, []string{m.PropertyTypes["p"], m.Properties["p"]})
	}
	for kind, value := range map[string]string{"boolean": "yes", "byte": "128", "int": "1.5", "long": "", "float": "1e99", "double": "1,5", "decimal": "1"} {
		require.Equal(t, http.StatusBadRequest, send(kind, value).status, kind)
	}
}

func TestAPurgeIsLoggedWithItsUser(t *testing.T) {
	var log strings.Builder
	settings := brokerConfig(t)
	settings.Logger, settings.Authenticate = slog.New(slog.NewTextHandler(&log, nil)), realm(t, nil, "ann")
	s := start(t, settings, console.Config{}).as("ann")
	s.subscribe("prices")
	s.publish(text("orders,topic://prices", "1", nil), text("orders", "2", nil))
	s.change(`delete {"queue":"orders","all":true}`)
	s.change(`delete {"clientId":"desk","subscription":"sub","all":true}`)
	require.NoError(t, s.broker.Close())
	require.Contains(t, log.String(), `action=delete on=queue://orders count=2 user=ann from=127.0.0.1:`)
	require.Regexp(t, `action=delete on="subscription .*sub.* of .*desk.*" count=1 user=ann`, log.String())
}

func TestEveryRefusedLoginIsLoggedBriefly(t *testing.T) {
	var log strings.Builder
	settings := brokerConfig(t)
	settings.Logger = slog.New(slog.NewTextHandler(&log, nil))
	s := start(t, settings, console.Config{Authenticate: realm(t, nil, "ann"), AdminGroups: []string{"admins"}})
	require.Equal(t, http.StatusForbidden, s.as("ann").do("GET broker").status)
	require.Equal(t, http.StatusUnauthorized, s.as(strings.Repeat("x", 50_000)).do("GET broker").status)
	require.NoError(t, s.broker.Close())
	require.Contains(t, log.String(), `msg="console login refused" user=ann from=127.0.0.1:`)
	require.Less(t, log.Len(), 5000)
}
