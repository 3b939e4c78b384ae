package container

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/petrel/petrel/internal/framework"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// feed is what a subscription holds at the broker. It does not change once open.
type feed struct {
	conn       *jms.Connection
	disconnect func(context.Context) error
	session    *jms.Session
	source     *jms.Consumer
	owner      framework.Owner
	sender     *template.Template // for dead letters
	replies    *template.Template // the ReplyTemplate, or else sender
}

// openFeed subscribes. Prefetch is called once the broker, and so what it can do,
// is known. Lost is called when a failover takes back the messages in hand.
func (c *Container) openFeed(ctx context.Context, prefetch func() int, lost func()) (f *feed, err error) {
	f = new(feed)
	f.sender, err = template.New(c.factory)
	if err != nil {
		return nil, err
	}
	f.replies = cmp.Or(c.replyTemplate, f.sender)
	f.conn, f.disconnect, err = connect(ctx, c.factory, c.clientID)
	if err != nil {
		return nil, err
	}
	f.session, err = f.conn.NewSession(jms.IndividualAcknowledge)
	if err == nil {
		opts := append(slices.Clone(c.consumerOpts), jms.Prefetch(prefetch()), framework.StrictPrefetch)
		if c.pulls() {
			opts = append(opts, jms.OptimizeAcknowledge(false))
		}
		f.source, err = f.session.NewConsumer(ctx, c.from, opts...)
		if err == nil {
			f.owner, err = framework.Own(f.source, lost)
		}
		if err == nil {
			return f, nil
		}
		_ = f.session.Close() // the refusal is the error to report
	}
	_ = f.disconnect(ctx)
	return nil, err
}

// close sends the last replies and acknowledgements, and gives back the rest.
func (f *feed) close(logger *slog.Logger) error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	wasUp := f.conn.State() == jms.Connected
	if err := f.sender.Flush(ctx); err != nil {
		logger.Warn("replies that were sent without waiting may not have arrived", "error", err)
	}
	err := errors.Join(f.sender.Close(), f.source.Close(), f.session.Close(), f.disconnect(ctx))
	if !wasUp {
		return nil // the loss has been reported, and these are its echoes
	}
	return err
}
