// Signup welcomes each new user. It is here for main_test.go, which shows how
// to test messaging code on a test broker.
//
//	go test -v ./examples/signup
//	go run ./examples/signup [-url tcp://localhost:61616]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/petrel/petrel/container"
	"github.com/petrel/petrel/examples/internal/demo"
	"github.com/petrel/petrel/jms"
	"github.com/petrel/petrel/template"
)

// Signup is a new user.
type Signup struct {
	Address string `json:"address"`
}

// Email is a request to the mail service.
type Email struct {
	To      string `json:"to"`
	Subject string `json:"subject"`
}

func welcome(_ context.Context, s Signup) (Email, error) {
	if s.Address == "" {
		return Email{}, container.Permanent(errors.New("the signup has no address"))
	}
	return Email{To: s.Address, Subject: "Welcome"}, nil
}

func main() { demo.Main(run) }

func run(ctx context.Context, url string, out io.Writer) error {
	factory, err := jms.NewConnectionFactory(url)
	if err != nil {
		return err
	}
	defer factory.Close()
	tmpl, err := template.New(factory)
	if err != nil {
		return err
	}
	signups := jms.Queue("example.signups")
	listener, err := container.New(factory, signups, container.Reply(welcome))
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return listener.Run(ctx) })
	group.Go(func() error {
		defer stop()
		email, err := template.Request[Email](ctx, tmpl, signups, Signup{Address: "ada@example.com"})
		if err == nil {
			fmt.Fprintf(out, "%s: %s\n", email.To, email.Subject)
		}
		return err
	})
	return group.Wait()
}
