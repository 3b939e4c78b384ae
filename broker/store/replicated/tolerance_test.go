package replicated

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/broker/store"
)

func TestARemovalEndsToleranceIfItLeavesNoMoreThanAMajority(t *testing.T) {
	// Each letter is a member that is up, down or joining. The first is removed.
	for members, ends := range map[string]bool{
		"uuu": true, "duu": true, "uu": true, "uuuj": true, "uuuud": true, "uuud": true,
		"uud": true, "udd": true, // a member that is down may be back by the time that the master decides
		"uuuu": false, "duuu": false, "uuuuu": false, "juuu": false,
	} {
		var status store.Status
		for i, state := range members {
			m := store.Member{ID: string(rune('a' + i)), Address: "mq" + string(rune('1'+i)) + ":61619", Role: store.Standby, Reachable: state != 'd'}
			if state == 'j' {
				m.Role = Joining
			}
			status.Members = append(status.Members, m)
		}
		require.Equal(t, ends, EndsTolerance(status, "a"), members)
		require.Equal(t, ends, EndsTolerance(status, "MQ1"), members)
		require.False(t, EndsTolerance(status, "stranger"))
	}
}

func (c *cluster) awaitInSync() {
	c.t.Helper()
	for _, e := range c.nodes {
		c.await("a node that could take over", func() bool { return e.Status().Trouble == "" && !e.Status().Behind })
	}
}

func TestANodeWithoutAQuorumSaysSo(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3).impatient()
	c.start(0, 1, 2)
	c.awaitInSync()
	c.stop(1, 2)
	c.await("no quorum", func() bool { return strings.Contains(c.nodes[0].Status().Trouble, "no quorum") })
	c.start(1, 2)
	c.awaitInSync()
}

func TestTheTokenIsReplacedNodeByNode(t *testing.T) {
	t.Parallel()
	const before, after = "the token of last year", "the token of this year"
	c := planCluster(t, 2).impatient()
	for i := range c.configs {
		c.configs[i].SecurityToken = before
	}
	c.start(0, 1)
	c.awaitHealthy()
	for _, tokens := range [][2]string{{before, after}, {after, before}, {after, ""}} {
		for i := range c.configs {
			c.stop(i)
			c.configs[i].SecurityToken, c.configs[i].OtherToken = tokens[0], tokens[1]
			c.start(i)
			c.awaitHealthy()
		}
	}
	_, err := Admin{Address: c.configs[0].Bind, SecurityToken: before}.Status(t.Context())
	require.ErrorContains(t, err, "same security token")
}
