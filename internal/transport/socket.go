package transport

import (
	"errors"
	"net"
	"time"

	"github.com/petrel/petrel/internal/uri"
)

// socketOptions are ActiveMQ's settings for a TCP socket.
type socketOptions struct {
	noDelay   bool
	keepAlive bool
	// bufferSize is 0 to leave the kernel's own tuning on.
	bufferSize int
	// linger is in seconds; negative leaves the system's behaviour.
	linger       int
	writeTimeout time.Duration
}

// readSocketOptions takes each option by its bare name and with the prefix,
// which ActiveMQ spells "socket." for a client and "transport." for a broker.
func readSocketOptions(options *uri.Options, prefix string) socketOptions {
	s := socketOptions{noDelay: true, keepAlive: true, linger: -1}
	for _, p := range []string{"", prefix} {
		options.Bool(p+"tcpNoDelay", &s.noDelay)
		options.Bool(p+"keepAlive", &s.keepAlive)
		options.Int(p+"socketBufferSize", &s.bufferSize, 0)
		options.Int(p+"soLinger", &s.linger, -1)
		options.Duration(p+"soWriteTimeout", &s.writeTimeout)
		options.Ignore("heart-beats detect a silent peer", p+"soTimeout")
		options.Ignore("buffers size themselves", p+"ioBufferSize")
		options.Ignore("the system's setting applies", p+"backlog", p+"reuseAddress", p+"trafficClass", p+"diffServ", p+"typeOfService")
		options.Ignore("it tunes the Java implementation",
			p+"closeAsync", p+"daemon", p+"stackSize", p+"threadName", p+"useLocalHost", p+"useQueueForAccept",
			p+"trace", p+"logWriterName", p+"startLogging", p+"dynamicManagement", p+"jmxPort")
	}
	return s
}

// keepAlivePeriod is in the terms of net.Dialer and net.ListenConfig.
func (s socketOptions) keepAlivePeriod() time.Duration {
	if s.keepAlive {
		return 0
	}
	return -1
}

func (s socketOptions) apply(conn *net.TCPConn) error {
	var err error
	if !s.noDelay {
		err = conn.SetNoDelay(false)
	}
	if s.bufferSize > 0 {
		err = errors.Join(err, conn.SetReadBuffer(s.bufferSize), conn.SetWriteBuffer(s.bufferSize))
	}
	if s.linger >= 0 {
		err = errors.Join(err, conn.SetLinger(s.linger))
	}
	return err
}

// timedWrites fails a write that takes longer than the timeout.
type timedWrites struct {
	net.Conn
	timeout time.Duration
}

func (c timedWrites) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
