package openwire

import (
	"testing"

	"github.com/stretchr/testify/assert"

	wire "github.com/petrel/petrel/internal/wire/openwire"
)

func TestARunJoinsOnlyWhatOneRangeNamesExactly(t *testing.T) {
	delivered := func(arrival uint32, queue string, producer, sequence int64) *tag {
		s := source{producer: wire.ProducerID{ConnectionID: "c", Value: producer}, from: wire.Destination{Kind: wire.CodeQueue, Name: queue}}
		return &tag{source: &s, sequence: sequence, arrival: arrival}
	}
	onTopic := delivered(2, "a", 1, 2)
	onTopic.from.Kind = wire.CodeTopic
	for name, c := range map[string]struct {
		later  []*tag
		joined int32
	}{
		"neighbours from any producer":    {[]*tag{delivered(2, "a", 2, 9), delivered(3, "a", 1, 2)}, 3},
		"a delivery between is unsettled": {[]*tag{delivered(3, "a", 1, 3)}, 1},
		"an earlier delivery":             {[]*tag{delivered(0, "a", 1, 0)}, 1},
		"one producer on several queues":  {[]*tag{delivered(2, "b", 1, 2), delivered(3, "c", 1, 3)}, 3},
		"a copy in another queue":         {[]*tag{delivered(2, "b", 1, 1)}, 1},
		"a copy of an earlier message":    {[]*tag{delivered(2, "a", 2, 1), delivered(3, "b", 2, 2)}, 2},
		"a queue and a topic":             {[]*tag{onTopic}, 1},
	} {
		r := startRun(delivered(1, "a", 1, 1))
		for _, next := range c.later {
			r.join(startRun(next))
		}
		assert.Equal(t, c.joined, r.count, name)
		assert.EqualValues(t, c.joined, r.last.arrival, name)
	}
}
