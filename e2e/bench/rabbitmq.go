package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	amqp "github.com/rabbitmq/amqp091-go"
)

// rabbitMQClient sends the realistic message through a quorum queue, with
// publisher confirms and explicit acknowledgements.
type rabbitMQClient struct{ url string }

// rabbitMQPrefetch is the default prefetch of Petrel's client. RabbitMQ's is no limit.
const rabbitMQPrefetch = 1000

func (r rabbitMQClient) channel(s *scope) (*amqp.Channel, error) {
	conn, err := amqp.Dial(r.url)
	if err != nil {
		return nil, err
	}
	s.atEnd(conn.Close)
	return conn.Channel()
}

func (r rabbitMQClient) consume(s *scope, w workload, name string, _ int, handle func([]byte) error) error {
	channel, err := r.channel(s)
	if err != nil {
		return err
	}
	_, err = channel.QueueDeclare(name, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
	if err := errors.Join(err, channel.Qos(rabbitMQPrefetch, 0, false)); err != nil {
		return err
	}
	deliveries, err := channel.Consume(name, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	want := w.order()
	s.background(func(ctx context.Context) error {
		for {
			select {
			case d, open := <-deliveries:
				if !open {
					return errors.New("RabbitMQ ended the consumer")
				}
				s.check(errors.Join(d.Ack(false), want.handleJSON(d.Body, handle)))
			case <-ctx.Done():
				return nil
			}
		}
	})
	return nil
}

func (r rabbitMQClient) produce(s *scope, w workload, name string, confirmed func()) (producer, error) {
	channel, err := r.channel(s)
	if err != nil {
		return producer{}, err
	}
	confirmations := channel.NotifyPublish(make(chan amqp.Confirmation, confirmWindow))
	go func() {
		for c := range confirmations {
			if !c.Ack {
				s.fail(errors.New("RabbitMQ refused a message"))
			}
			confirmed()
		}
	}()
	sample := w.order()
	return producer{send: func(ctx context.Context, _ int, body []byte) error {
		n := numberOf(body)
		data, err := json.Marshal(sample.numbered(n))
		if err != nil {
			return err
		}
		h := headersOf(n)
		table := amqp.Table{"group": h.group}
		for _, p := range h.properties {
			table[p.name] = p.value
		}
		return channel.PublishWithContext(ctx, "", name, false, false, amqp.Publishing{
			Headers: table, ContentType: "application/json", CorrelationId: h.correlationID, Type: orderType, DeliveryMode: amqp.Persistent, Body: data,
		})
	}}, channel.Confirm(false)
}

func (rabbitMQClient) echo(*scope, string) (func([]byte) ([]byte, error), error) {
	return nil, errors.ErrUnsupported
}

// configureRabbitMQ starts a port mapper for s, so that Erlang keeps to loopback
// and to this directory.
func (l *lab) configureRabbitMQ(s *server, data string) error {
	mapper, errMapper := freeAddress()
	distribution, err := freeAddress()
	if err := errors.Join(errMapper, err); err != nil {
		return err
	}
	epmd := &server{address: mapper, command: []string{filepath.Join(l.RabbitMQ, "bin/epmd"), "-address", "127.0.0.1", "-port", portOf(mapper)}}
	l.scope.atEnd(epmd.kill)
	if _, err := epmd.start(l.scope); err != nil {
		return fmt.Errorf("%w; name RabbitMQ with --rabbitmq, or leave it out with --peers", err)
	}
	file := func(name, content string) string {
		path := filepath.Join(data, name)
		err = errors.Join(err, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	const node = "rabbit@localhost"
	s.url = "amqp://guest:guest@" + s.address
	s.command = []string{
		"env", "HOME=" + data, "PATH=" + filepath.Join(l.RabbitMQ, "bin") + ":" + os.Getenv("PATH"),
		"ERL_CRASH_DUMP=" + filepath.Join(data, "erl_crash.dump"),
		"ERL_EPMD_PORT=" + portOf(mapper),
		"ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		"RUNNING_UNDER_SYSTEMD=true", // the script then becomes the server, so that killing it is enough
		"RABBITMQ_NODENAME=" + node,
		"RABBITMQ_DIST_PORT=" + portOf(distribution),
		"RABBITMQ_CONF_ENV_FILE=" + file("env.conf", ""),
		"RABBITMQ_CONFIG_FILE=" + file("rabbitmq.conf", "listeners.tcp.1 = "+s.address+"\n"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + file("advanced.config", "[]."),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + file("plugins", "[]."),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(data, "data"),
		"RABBITMQ_LOG_BASE=" + filepath.Join(data, "log"),
		filepath.Join(l.RabbitMQ, "lib/rabbitmq/sbin/rabbitmq-server"), "-sname", node,
	}
	return err
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address) // it came from a listener
	return port
}
