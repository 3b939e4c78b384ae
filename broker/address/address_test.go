package address_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/broker/address"
)

func TestWildcards(t *testing.T) {
	for _, c := range []struct {
		a, b              string
		matches, overlaps bool
	}{
		{"a.b", "a.b", true, true},
		{"a.b", "a", false, false},
		{"a", "a.b", false, false},
		{"a.*", "a.b", true, true},
		{"a.*", "a.", true, true},
		{"a.*", "a", false, false},
		{"a.*", "a.b.c", false, false},
		{"a.>", "a", true, true},
		{"a.>", "a.b.c", true, true},
		{"a.>", "ab", false, false},
		{"a.>", "a.*", true, true},
		{"a.*", "a.>", false, true},
		{"a.b", "*.b", false, true},
		{"a", "a.>", false, true},
		{"a*", "ab", false, false},
	} {
		a, b := address.Queue(c.a), address.Queue(c.b)
		assert.Equal(t, c.matches, a.Matches(b), "%s matches %s", c.a, c.b)
		assert.Equal(t, c.overlaps, a.Overlaps(b), "%s overlaps %s", c.a, c.b)
	}
	assert.False(t, address.Topic(">").Matches(address.Queue("a")))
	assert.False(t, address.Queue("a*.b>").IsWildcard())
}

func TestCompositeMembersKeepTheirKind(t *testing.T) {
	assert.Equal(t, []address.Address{address.Queue("a"), address.Topic("b")}, address.Queue("a, topic://b,,a").Parts())
}
