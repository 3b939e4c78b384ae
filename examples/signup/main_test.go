package main

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/examples/internal/demo"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/testbroker"
)

func TestNewUserIsWelcomed(t *testing.T) {
	t.Parallel()
	b := testbroker.Start(t)
	signups, emails := b.Queue("signups"), b.Queue("emails")
	b.Listen(signups, container.Reply(welcome), container.SendTo(emails))

	b.Send(signups, Signup{Address: "ada@example.com"})

	assert.Equal(t, Email{To: "ada@example.com", Subject: "Welcome"}, testbroker.Receive[Email](b, emails))
}

func TestSignupWithoutAddressIsDeadLettered(t *testing.T) {
	t.Parallel()
	b := testbroker.Start(t)
	signups := b.Queue("signups")
	b.Listen(signups, container.Reply(welcome))

	b.Send(signups, Signup{})

	assert.Contains(t, b.WaitForDeadLetter(signups).DeadLetterCause(), "no address")
}

func TestFailsThreeTimesThenIsDeadLettered(t *testing.T) {
	b := testbroker.Start(t)
	signups := b.Queue("signups")
	listener := b.Listen(signups,
		container.Handle(func(context.Context, Signup) error { return errors.New("mail server is down") }),
		container.Redelivery(jms.RedeliveryPolicy{MaxRedeliveries: 2, InitialDelay: 10 * time.Minute, Multiplier: 6}))
	b.Send(signups, Signup{Address: "ada@example.com"})

	b.Advance(69 * time.Minute) // tried at once and after ten minutes; the last try is an hour later
	assert.EqualValues(t, 2, listener.Stats().Failed)

	b.Advance(time.Minute)
	assert.EqualValues(t, 3, listener.Stats().Failed)
	assert.Contains(t, b.WaitForDeadLetter(signups).DeadLetterCause(), "mail server is down")
}

func TestSignupOutlivesABrokerRestart(t *testing.T) {
	t.Parallel()
	b := testbroker.Start(t)
	signups, emails := b.Queue("signups"), b.Queue("emails")
	b.Send(signups, Signup{Address: "ada@example.com"})

	b.Restart()
	b.Listen(signups, container.Reply(welcome), container.SendTo(emails))

	b.WaitUntilHandled(signups)
	assert.Len(t, testbroker.Peek[Email](b, emails), 1)
}

func TestProgram(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo.Run(t.Context(), "", &out, run))
	assert.Equal(t, "ada@example.com: Welcome\n", out.String())
}
