package framework_test

import (
	"context"
	"errors"
	"strconv"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/jms"
)

func repliesKeepTheirOrder(c *client) {
	const requests = 200
	var want []string
	for n := range requests {
		want = append(want, strconv.Itoa(n))
	}
	for _, transacted := range []bool{false, true} {
		replies := newQueue()
		c.fill(requests)
		l := c.listen(c.queue, container.Reply(func(_ context.Context, n int) (string, error) { return strconv.Itoa(n), nil }),
			container.SendTo(replies), container.Transacted(transacted))
		l.awaitHandled(requests)
		l.end()
		assert.Equal(c, want, c.browse(replies))
		assert.Empty(c, c.browse(c.queue))
	}

	// After a commit in doubt, the container relies on a resend being dropped only if the commit took effect.
	for _, outcome := range []error{nil, errors.New("roll back")} {
		replies := newQueue()
		var sent jms.SendResult
		require.Equal(c, outcome, c.tmpl.Transact(c.Context(), func(ctx context.Context) (err error) {
			sent, err = c.tmpl.Send(ctx, replies, "reply")
			require.NoError(c, err)
			return outcome
		}))
		_, err := c.tmpl.Resend(c.Context(), sent)
		require.NoError(c, err)
		assert.Equal(c, []string{"reply"}, c.browse(replies), outcome)
	}
}
