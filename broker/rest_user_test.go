package broker_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
)

func TestRESTSenderCannotPoseAsAnotherUser(t *testing.T) {
	c := newCurl(t, inMemory())
	require.Equal(t, http.StatusOK, c.do(http.MethodPost, "/q?type=queue&JMSXUserID=admin", "body=m").status)
	header := c.do(http.MethodGet, "/q?type=queue", "").header
	assert.Empty(t, header.Get("JMSXUserID"))
	assert.Equal(t, "admin", header.Get("property-JMSXUserID"))
}

// bearer is one user, whose token says whether it may do anything.
type bearer string

func (bearer) Name() string                                 { return "van" }
func (b bearer) May(broker.Operation, address.Address) bool { return b == "allowed" }

func TestRESTSubscriptionNeedsThePermissionOfEachRequest(t *testing.T) {
	config := inMemory()
	config.Authenticate = func(c broker.Credentials) (broker.Identity, error) { return bearer(c.Password), nil }
	c := newCurl(t, config)
	status := func(method, token string) int {
		return c.do(method, "/news?clientId=van&readTimeout=0", "body=m", "Authorization", "Bearer "+token).status
	}
	require.Equal(t, http.StatusNoContent, status(http.MethodGet, "allowed"))
	require.Equal(t, http.StatusOK, status(http.MethodPost, "allowed"))
	require.Equal(t, http.StatusForbidden, status(http.MethodGet, "withdrawn"))
}

// reader is one user, whose token lists the topics that it may read.
type reader []string

func (reader) Name() string { return "van" }
func (r reader) May(op broker.Operation, a address.Address) bool {
	return op != broker.OperationRead || a.IsWildcard() || slices.Contains(r, a.Name)
}

func TestRESTWildcardSubscriptionFollowsThePermissionsOfEachRequest(t *testing.T) {
	config := inMemory()
	config.Authenticate = func(c broker.Credentials) (broker.Identity, error) {
		return reader(strings.Split(c.Password, ",")), nil
	}
	c := newCurl(t, config)
	publish := func(topics ...string) {
		for _, topic := range topics {
			require.Equal(t, http.StatusOK, c.do(http.MethodPost, "/"+topic, "body="+topic).status)
		}
	}
	drain := func(token string) (bodies []string) {
		for {
			got := c.do(http.MethodGet, "/*?clientId=van&readTimeout=0", "", "Authorization", "Bearer "+token)
			if got.status == http.StatusNoContent {
				return bodies
			}
			require.Equal(t, http.StatusOK, got.status, got.body)
			bodies = append(bodies, got.body)
		}
	}
	require.Empty(t, drain("news,wages"))
	publish("wages", "news", "wages")
	require.Equal(t, []string{"news"}, drain("news"))
	require.Empty(t, drain("news,sport"))
	publish("wages", "sport")
	require.Equal(t, []string{"sport"}, drain("news,sport"))
}
