package jms_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
)

func TestDestinationsAsText(t *testing.T) {
	for text, want := range map[string]jms.Destination{
		"orders":              jms.Queue("orders"),
		" Topic://prices.> ":  jms.Topic("prices.>"),
		"a,topic://b":         jms.Composite(jms.Queue("a"), jms.Topic("b")),
		"topic://a,b":         jms.Composite(jms.Topic("a"), jms.Topic("b?consumer.noLocal=true")),
		"queue://q?consumer.": jms.Queue("q?consumer."),
	} {
		assert.Equal(t, want, must(jms.ParseDestination(text)))
		var decoded jms.Destination
		require.NoError(t, json.Unmarshal(must(json.Marshal(want)), &decoded))
		assert.Equal(t, want, decoded)
	}
	for _, text := range []string{"", "queue://", "qeueu://orders", "a,,b"} {
		_, err := jms.ParseDestination(text)
		assert.ErrorIs(t, err, jms.ErrInvalidDestination, text)
	}
}

func TestABodyIsReadOnlyAsWhatItIs(t *testing.T) {
	assert.Equal(t, "é", must(jms.Bytes([]byte("é")).Text()))
	_, err := jms.Bytes([]byte{0xff}).Text()
	assert.ErrorIs(t, err, jms.ErrInvalidMessage)
	_, err = jms.Text("x").Map()
	assert.ErrorContains(t, err, "its body is text, not map")

	constant := jms.Text("constant")
	must(constant.Bytes())[0] = 'K'
	assert.Equal(t, "constant", must(constant.Text()))
}

func TestPropertiesConvertAsJMSDoes(t *testing.T) {
	p := jms.Properties{"n": int16(7), "digits": "12", "word": "no", "yes": "TRUE", "half": 0.5, "null": nil}
	both := func(value any, ok bool) [2]any { return [2]any{value, ok} }
	assert.Equal(t, both("7", true), both(p.String("n")))
	assert.Equal(t, both("", false), both(p.String("null")))
	assert.Equal(t, both(int64(12), true), both(p.Int("digits")))
	assert.Equal(t, both(int64(0), false), both(p.Int("half")))
	assert.Equal(t, both(int64(0), false), both(p.Int("missing")))
	assert.Equal(t, both(7.0, true), both(p.Float("n")))
	assert.Equal(t, both(true, true), both(p.Bool("yes")))
	assert.Equal(t, both(false, false), both(p.Bool("word")))
}

func TestRedeliveryDelays(t *testing.T) {
	delays := func(p jms.RedeliveryPolicy) []time.Duration {
		return []time.Duration{framework.DelayAfter(p, 1), framework.DelayAfter(p, 2), framework.DelayAfter(p, 3), framework.DelayAfter(p, 10_000)}
	}
	assert.Equal(t, []time.Duration{1, 7, 7, 7}, delays(jms.RedeliveryPolicy{InitialDelay: 1, Delay: 7, MaxDelay: 3}))
	assert.Equal(t, []time.Duration{2, 2, 2, 2}, delays(jms.RedeliveryPolicy{InitialDelay: 2}))
	assert.Equal(t, []time.Duration{2, 6, 18, 50}, delays(jms.RedeliveryPolicy{InitialDelay: 2, Multiplier: 3, MaxDelay: 50}))
	assert.Equal(t, []time.Duration{0, 4, 8, 50}, delays(jms.RedeliveryPolicy{Delay: 4, Multiplier: 2, MaxDelay: 50}))
	assert.Positive(t, framework.DelayAfter(jms.RedeliveryPolicy{InitialDelay: time.Second, Multiplier: 5, Jitter: 0.5}, 10_000), "no overflow")
	assert.InDelta(t, 1000, int64(framework.DelayAfter(jms.RedeliveryPolicy{InitialDelay: 1000, Jitter: 0.1}, 1)), 100)

	standard := jms.DefaultRedeliveryPolicy()
	assert.Equal(t, []bool{false, true}, []bool{framework.Exhausted(standard, 6), framework.Exhausted(standard, 7)})
}
