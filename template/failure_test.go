package template_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/codec"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

func TestADeadLetterThatDoesNotDecodeStays(t *testing.T) {
	inBubble(t, func(ctx context.Context, f *fixture) {
		own := jms.Queue("orders.failed")
		f.send(ctx, jms.DeadLetterQueue, "shared")
		f.send(ctx, own, "own", template.Property("dlqOriginalDestination", orders.String()))
		for _, queue := range []jms.Destination{jms.DeadLetterQueue, own} {
			receive := func(ctx context.Context) error {
				_, err := template.Receive[int](ctx, f.tmpl, queue)
				assert.ErrorIs(f, err, codec.ErrDecode)
				return nil
			}
			require.NoError(f, errors.Join(receive(ctx), f.tmpl.Transact(ctx, receive)))
		}
		assert.Equal(f, []string{"shared"}, f.bodies(jms.DeadLetterQueue))
		assert.Equal(f, []string{"own"}, f.bodies(own))
	})
}

func TestAShutdownThatTimesOutReportsEverySend(t *testing.T) {
	for name, shutdown := range map[string]func(*template.Template, context.Context) error{
		"template": (*template.Template).Shutdown,
		"factory":  func(tmpl *template.Template, ctx context.Context) error { return tmpl.Factory().Shutdown(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(ctx context.Context, f *fixture) {
				f.broker.HoldSends(orders)
				var failed atomic.Int32
				for range 5 {
					require.NoError(f, f.tmpl.SendAsync(ctx, orders, "x", func(_ jms.SendResult, err error) {
						assert.ErrorIs(f, err, jms.ErrOutcomeUnknown)
						time.Sleep(time.Second) // of the bubble's time
						failed.Add(1)
					}))
				}
				brief, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()

				assert.ErrorIs(f, shutdown(f.tmpl, brief), context.DeadlineExceeded)
				assert.EqualValues(f, 5, failed.Load())
				assert.ErrorIs(f, f.tmpl.Flush(ctx), jms.ErrOutcomeUnknown)
			})
		})
	}
}
