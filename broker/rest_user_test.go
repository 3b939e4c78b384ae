package broker_test

import (
	"net/http"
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
