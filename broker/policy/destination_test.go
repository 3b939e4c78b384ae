package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
)

func TestNarrowestPolicyApplies(t *testing.T) {
	policies := []policy.Destination{
		{PendingLimit: 1, Match: address.Queue("orders.new,returns")},
		{PendingLimit: 2, Match: address.Queue("orders.*")},
		{PendingLimit: 3, Match: address.Queue("orders.>")},
		{PendingLimit: 4, Match: address.Queue(">")},
		{PendingLimit: 5, Match: address.Queue(">")},
		{PendingLimit: 6},
	}
	for name, want := range map[string]int{"orders.new": 1, "returns": 1, "orders.old": 2, "orders.a.b": 3, "other": 5, "topic://orders.new": 6} {
		assert.Equal(t, want, policy.For(policies, address.Parse(name, address.KindQueue)).PendingLimit, name)
	}
}
