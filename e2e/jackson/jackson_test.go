package jackson_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/e2e/peer"
	"github.com/petrel/petrel/jms"
)

type event struct {
	Date      time.Time         `json:"date"`
	Calendar  time.Time         `json:"calendar"`
	Timestamp *time.Time        `json:"timestamp"`
	ByDate    map[time.Time]int `json:"byDate"`
	ID        any               `json:"id"`
}

func TestDatesAndLongsSurviveJackson(t *testing.T) {
	at := time.Date(2026, 3, 4, 5, 6, 7, 89e6, time.UTC)
	sent := event{at, at.AddDate(-60, 0, 0), &at, map[time.Time]int{at: 1}, int64(1<<53 + 1)}
	jackson, plain := codec.New(codec.Jackson()), codec.Default()
	args := []string{"Dates"}
	for _, c := range []codec.Codec{jackson, plain} {
		m, err := c.Encode(sent)
		require.NoError(t, err)
		args = append(args, m.Body.String())
	}
	lines := strings.Fields(peer.Java(t, "testdata/Dates.java").Run(t, args...))
	require.Len(t, lines, 6)
	assert.Equal(t, lines[:3], lines[3:], "Jackson reads what either codec writes")
	assert.Equal(t, strings.Replace(args[1], `Z"`, `+00:00"`, 1), lines[0], "the codec writes what Jackson does")
	assert.Contains(t, lines[2], `+0000"`)

	check := func(c codec.Codec, json string) {
		got, err := codec.As[event](c, jms.NewTextMessage(json))
		require.NoError(t, err, json)
		assert.WithinDuration(t, sent.Date, got.Date, 0)
		assert.WithinDuration(t, sent.Calendar, got.Calendar, 0)
		assert.WithinDuration(t, at, *got.Timestamp, 0)
		assert.Equal(t, sent.ID, got.ID)
		require.Len(t, got.ByDate, 1)
		for key := range got.ByDate {
			assert.WithinDuration(t, at, key, 0)
		}
	}
	for _, json := range lines[:3] {
		check(jackson, json)
	}
	check(plain, lines[1])
	check(plain, lines[2])
	_, err := codec.As[event](plain, jms.NewTextMessage(lines[0]))
	assert.ErrorContains(t, err, `field "date"`)
	assert.ErrorContains(t, err, "codec.Jackson()")
}
