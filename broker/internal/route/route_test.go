package route

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/policy"
	"github.com/petrel/petrel/internal/selector"
	"github.com/petrel/petrel/internal/tests/liveheap"
)

// patterns draws names and wildcards from few segments, so that many match each other.
var patterns = rapid.Custom(func(t *rapid.T) address.Address {
	segments := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "", "*", ">"}), 1, 4).Draw(t, "segments")
	if i := slices.Index(segments, ">"); i >= 0 {
		segments = segments[:i+1]
	}
	return address.Address{Kind: rapid.SampledFrom([]address.Kind{address.KindQueue, address.KindTopic}).Draw(t, "kind"), Name: strings.Join(segments, ".")}
})

func TestTreeFindsWhatMatchingEachKeyWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var tree Tree[address.Address]
		keys := map[address.Address]bool{}
		for range 60 {
			key := patterns.Draw(t, "key")
			if keys[key] {
				tree.Delete(key)
				delete(keys, key)
			} else {
				tree.Put(key, &key)
				keys[key] = true
			}
			probe := patterns.Draw(t, "probe")
			var under, matching []*address.Address
			for key := range keys {
				if probe.Matches(key) {
					under = append(under, &key)
				}
				if key.Matches(probe) {
					matching = append(matching, &key)
				}
			}
			require.ElementsMatch(t, under, slices.Collect(tree.Under(probe)))
			found := slices.Collect(tree.Matching(probe))
			require.ElementsMatch(t, matching, found)
			for i := 1; i < len(found); i++ {
				require.True(t, found[i-1].Narrower(*found[i]), "%v", found)
			}
		}
		for key := range keys {
			tree.Delete(key)
		}
		require.Equal(t, Tree[address.Address]{}, tree)
	})
}

func TestPolicyIsTheOneThatTheSettingsChoose(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var settings policy.Messaging
		for i, match := range rapid.SliceOf(rapid.OneOf(patterns, rapid.Just(address.Address{}))).Draw(t, "matches") {
			settings.Policies = append(settings.Policies, policy.Destination{Match: match, PendingLimit: i + 1})
		}
		rules, err := Compile(settings, anyMembers)
		require.NoError(t, err)
		for range 20 {
			a := patterns.Draw(t, "destination")
			require.Equal(t, policy.For(settings.Policies, a), *rules.Policy(a))
		}
	})
}

func anyMembers(a address.Address) ([]address.Address, error) { return a.Parts(), nil }

func TestPausedIteratorsSurviveRemovals(t *testing.T) {
	var list List[int]
	var links []*Link[int]
	for i := range 6 {
		links = append(links, list.Add(i))
	}
	var seen []int
	for i := range list.All() {
		seen = append(seen, i)
		if i == 1 {
			links[1].Remove()
			links[2].Remove()
			links[4].Remove()
		}
	}
	require.Equal(t, []int{0, 1, 3, 5}, seen)
	require.Equal(t, []int{0, 3, 5}, slices.Collect(list.All()))

	var tree Tree[int]
	name := func(i int) address.Address { return address.Topic(fmt.Sprintf("a.%d.b", i)) }
	for i := range 100 {
		tree.Put(name(i), &i)
	}
	visits := 0
	for i := range tree.Under(address.Topic("a.>")) {
		visits++
		tree.Delete(name(*i))
		tree.Delete(name(*i ^ 1))
	}
	require.Equal(t, 50, visits)
}

type fields map[string]any

func (f fields) Field(name string) any { return f[name] }

func (f fields) PropertyNames() []string { return slices.Sorted(maps.Keys(f)) }

// countedFields counts how often it is asked for a field.
type countedFields struct {
	fields
	asked *int
}

func (f countedFields) Field(name string) any {
	*f.asked++
	return f.fields[name]
}

func TestIndexAsksOnlyForTheFieldsThatAMessageHas(t *testing.T) {
	var index Index[int]
	for i := range 1000 {
		index.Add(i, compile(t, "user%d = TRUE", i))
	}
	index.Add(-1, compile(t, "JMSType = 'a'"))
	m := countedFields{fields{"user7": true, "user8": false, "other": true, "JMSType": "a"}, new(int)}
	require.Equal(t, []int{-1, 7}, index.AppendCandidates(nil, m))
	require.Equal(t, 3, *m.asked)
}

func compile(t require.TestingT, format string, args ...any) *selector.Selector {
	s, err := selector.Compile(fmt.Sprintf(format, args...))
	require.NoError(t, err)
	return s
}

func TestIndexYieldsOnlyTheSubscribersOfAValue(t *testing.T) {
	var index Index[int]
	var entries []Entry[int]
	for i := range 1000 {
		entries = append(entries, index.Add(i, compile(t, "type = 'order' AND tenant = %d", i)))
	}
	entries = append(entries, index.Add(-1, nil), index.Add(-2, compile(t, "tenant > 5")), index.Add(-3, compile(t, "tenant = 7 OR tenant = 8")))
	require.ElementsMatch(t, []int{-1, -2, -3, 0, 7}, index.AppendCandidates(nil, fields{"type": "order", "tenant": 7.0}))
	require.ElementsMatch(t, []int{-1, -2}, index.AppendCandidates(nil, fields{}))
	for _, e := range entries {
		index.Remove(e)
	}
	require.Equal(t, Index[int]{}, index)
}

func TestForwardNamesEachSelectingTargetOnce(t *testing.T) {
	a, b := address.Queue("a"), address.Queue("b")
	rules, err := Compile(policy.Messaging{Forwards: []policy.Forward{
		{From: address.Queue("in.>"), KeepCopy: true},
		{From: address.Queue("in.*"), To: []policy.Target{{Address: a, Selector: "n = 1"}, {Address: address.Queue("b,a"), Selector: "n < 2"}}},
	}}, anyMembers)
	require.NoError(t, err)
	require.Nil(t, rules.Forward(a))
	require.True(t, rules.Forward(address.Queue("in.x.y")).KeepCopy)
	f := rules.Forward(address.Queue("in.x"))
	require.Equal(t, []address.Address{a, b}, f.Targets(fields{"n": int32(1)}))
	require.Empty(t, f.Targets(fields{"n": int32(2)}))
}

func TestSourcesOfQueuesAndPatterns(t *testing.T) {
	rules, err := Compile(policy.Messaging{VirtualTopics: []policy.VirtualTopic{{Name: "Events.*", Prefix: "Team.*.", Postfix: ".in"}}}, anyMembers)
	require.NoError(t, err)
	for queue, want := range map[string]string{
		"Consumer.A.VirtualTopic.T": "VirtualTopic.T", "Consumer.A.VirtualTopic.>": "VirtualTopic.>", "Consumer.A.>": ">",
		"Team.x.Events.sale.in": "Events.sale", "Team.x.Events.sale": "", "Consumer.A.Events.sale": "",
		"Consumer.*.VirtualTopic.T": "", "Consumer.A": "", "Consumer.>": "", "orders": "",
	} {
		got := ""
		for source := range rules.Sources(address.Queue(queue)) {
			got += source.Topic.Name
		}
		require.Equal(t, want, got, queue)
	}
	source := slices.Collect(rules.Sources(address.Queue("Team.x.*.*.in")))[0]
	queue, ok := source.QueueFor(address.Topic("Events.sale"))
	require.True(t, ok)
	require.Equal(t, address.Queue("Team.x.Events.sale.in"), queue)
	_, ok = source.QueueFor(address.Topic("Other.sale"))
	require.False(t, ok)
}

func TestBytesAreNearTheHeap(t *testing.T) {
	const n = 10_000
	for _, format := range []string{"q%d", "devices.%d.commands.>", "site%[2]d.%[1]d"} {
		var tree Tree[int]
		value, before := new(int), liveheap.Bytes()
		for i := range n {
			name, _, _ := strings.Cut(fmt.Sprintf(format, i, i/3), "%!")
			tree.Put(address.Topic(name), value)
		}
		require.InEpsilon(t, liveheap.Bytes()-before, tree.Bytes(), 0.3, format)
	}

	var index Index[*int]
	entries, before := make([]Entry[*int], n), liveheap.Bytes()
	for i := range entries {
		entries[i] = index.Add(nil, compile(t, "tenant = %d", i))
	}
	require.InEpsilon(t, liveheap.Bytes()-before, index.Bytes(), 0.3)
	runtime.KeepAlive(entries)
}

func BenchmarkTree(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		var tree Tree[int]
		for i := range n {
			tree.Put(address.Topic(fmt.Sprintf("dev.%d.cmd.>", i)), &i)
		}
		b.Run(fmt.Sprint("matching/", n), func(b *testing.B) {
			for b.Loop() {
				for range tree.Matching(address.Topic("dev.77.cmd.reboot")) {
				}
			}
		})
	}
}
