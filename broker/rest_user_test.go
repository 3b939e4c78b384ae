package broker_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRESTSenderCannotPoseAsAnotherUser(t *testing.T) {
	c := newCurl(t, inMemory())
	require.Equal(t, http.StatusOK, c.do(http.MethodPost, "/q?type=queue&JMSXUserID=admin", "body=m").status)
	header := c.do(http.MethodGet, "/q?type=queue", "").header
	assert.Empty(t, header.Get("JMSXUserID"))
	assert.Equal(t, "admin", header.Get("property-JMSXUserID"))
}
