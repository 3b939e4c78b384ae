// Package web is the server's side of the transports that begin as HTTP:
// WebSocket and the tunnel. Each turns a listener of HTTP connections into a
// listener of the byte streams that they carry.
package web

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/coder/websocket"

	"github.com/petrel/petrel/internal/transport"
)

const (
	headerTimeout = 10 * time.Second
	// requestTimeout bounds the reading of a body, and the writing of an answer.
	requestTimeout = 2 * time.Minute
	maxHeaderBytes = 64 << 10
)

type socketKey struct{}

// serve runs an HTTP server until the returned listener is closed.
func serve(listener net.Listener, log *slog.Logger, handler func(*transport.Backlog) http.Handler) net.Listener {
	server := &http.Server{
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		WriteTimeout:      requestTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, socket net.Conn) context.Context {
			return context.WithValue(ctx, socketKey{}, socket)
		},
	}
	stopped := make(chan struct{})
	backlog := transport.NewBacklog(listener.Addr(), func() error {
		err := server.Close()
		<-stopped
		return err
	})
	server.Handler = handler(backlog)
	go func() {
		defer close(stopped)
		_ = server.Serve(listener) // it returns only once closed
	}()
	return backlog
}

func socketOf(r *http.Request) net.Conn { return r.Context().Value(socketKey{}).(net.Conn) }

// WebSocket upgrades the requests, on any path, that origins allows.
func WebSocket(listener net.Listener, protocol transport.Protocol, origins Origins, log *slog.Logger) net.Listener {
	// The library's own check knows neither loopback nor that a site has many ports.
	options := &websocket.AcceptOptions{Subprotocols: protocol.Subprotocols(), InsecureSkipVerify: true}
	return serve(listener, log, func(backlog *transport.Backlog) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Upgrade") == "" {
				w.Header().Set("Upgrade", "websocket")
				http.Error(w, "This port speaks WebSocket. Connect to it with ws:// or wss://.", http.StatusUpgradeRequired)
				return
			}
			if err := origins.Check(r); err != nil {
				log.Warn("WebSocket refused", "remote", r.RemoteAddr, "error", err)
				http.Error(w, err.Error(), http.StatusForbidden)
				return
			}
			ws, err := websocket.Accept(w, r, options)
			if err != nil {
				return // Accept has answered
			}
			conn := transport.WebSocketConn(ws, socketOf(r))
			if backlog.Offer(context.Background(), conn) != nil {
				conn.Close()
			}
		})
	})
}
