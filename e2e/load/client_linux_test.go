package load

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/petrel/petrel/internal/wire/stomp"
)

// patience is how long anything may take before it is taken to hang.
const patience = time.Minute

const (
	persistent = "persistent:true"
	oneByOne   = "ack:client-individual"
	// widest is the largest prefetch.
	widest = "activemq.prefetchSize:32767"
)

// client speaks STOMP. It gathers what it writes until it next waits for the broker.
type client struct {
	socket net.Conn
	out    *bufio.Writer
	in     *stomp.Reader
	// early holds the messages that came before a receipt.
	early         []delivery
	subscriptions int
	// fail ends the goroutine that uses the client.
	fail func(args ...any)
}

// delivery is a message that was received. Its number is its header "n".
type delivery struct {
	number, size           int
	ack, subscription, job string
	endsBrowse             bool
}

func connect(address string, fail func(...any), headers ...string) *client {
	c := &client{fail: fail}
	socket, err := net.Dial("tcp", address)
	c.check(err)
	c.socket, c.out = socket, bufio.NewWriter(socket)
	c.in = stomp.NewReader(c, 64<<20)
	c.write("CONNECT", "", append(headers, "accept-version:1.2", "petrel.extensions:1")...)
	_, err = c.read(patience)
	c.check(err)
	return c
}

func (c *client) check(err error) {
	if err != nil {
		c.fail(err)
	}
}

// Read is the source of c.in.
func (c *client) Read(p []byte) (int, error) {
	c.flush()
	return c.socket.Read(p)
}

func (c *client) flush() { c.check(c.out.Flush()) }

func header(name string, value any) string { return fmt.Sprint(name, ":", value) }

func (c *client) write(command, body string, headers ...string) {
	c.check(c.socket.SetWriteDeadline(time.Now().Add(patience)))
	for _, part := range []string{command, "\n", strings.Join(headers, "\n"), "\n\n", body, "\x00"} {
		_, err := c.out.WriteString(part)
		c.check(err)
	}
}

func (c *client) read(within time.Duration) (*stomp.Frame, error) {
	c.check(c.socket.SetReadDeadline(time.Now().Add(within)))
	frame, err := c.in.Read()
	if err == nil && frame.Command == stomp.Error {
		return nil, errors.New("the broker refused: " + frame.Get("message"))
	}
	return frame, err
}

// ask writes a frame and waits for its receipt.
func (c *client) ask(command, body string, headers ...string) {
	c.write(command, body, append(headers, "receipt:r")...)
	for {
		frame, err := c.read(patience)
		c.check(err)
		if frame.Command == stomp.Receipt {
			return
		}
		c.early = append(c.early, deliveryOf(frame))
	}
}

// sync waits until the broker has read all that was written.
func (c *client) sync() { c.ask("SEND", "", "destination:/topic/nobody") }

func (c *client) send(to string, number int, body string, headers ...string) {
	c.write("SEND", body, append(headers, "destination:"+to, header("n", number))...)
}

// fill sends persistent messages of 200 bytes, numbered from 0, and waits until they are stored.
func (c *client) fill(to string, count int) {
	for i := range count - 1 {
		c.send(to, i, small, persistent)
	}
	c.ask("SEND", small, persistent, "destination:"+to, header("n", count-1))
}

// subscribe returns the header that names the subscription.
func (c *client) subscribe(to string, headers ...string) string {
	c.subscriptions++
	id := header("id", c.subscriptions)
	c.ask("SUBSCRIBE", "", append(headers, "destination:"+to, id)...)
	return id
}

func deliveryOf(frame *stomp.Frame) delivery {
	number, _ := strconv.Atoi(frame.Get("n")) // an advisory has none
	return delivery{
		number: number, size: len(frame.Body), ack: "id:" + frame.Get("ack"), subscription: frame.Get("subscription"),
		job: frame.Get("scheduledJobId"), endsBrowse: frame.Get("browser") == "end",
	}
}

// poll returns the next message, if one comes in time.
func (c *client) poll(within time.Duration) (d delivery, came bool) {
	if len(c.early) > 0 {
		d, c.early = c.early[0], c.early[1:]
		return d, true
	}
	frame, err := c.read(within)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return d, false
	}
	c.check(err)
	return deliveryOf(frame), true
}

func (c *client) receive() delivery {
	d, came := c.poll(patience)
	if !came {
		c.fail("no message came")
	}
	return d
}

// take receives a message and acknowledges it.
func (c *client) take() delivery {
	d := c.receive()
	c.write("ACK", "", d.ack)
	return d
}

// takeEach takes the messages numbered from 0 to count-1, each once, in any order.
func (c *client) takeEach(count int) {
	seen := make([]bool, count)
	for range count {
		number := c.take().number
		if seen[number] {
			c.fail("message ", number, " came twice")
		}
		seen[number] = true
	}
	c.sync()
}
