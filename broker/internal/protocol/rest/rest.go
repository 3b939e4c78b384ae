// Package rest serves ActiveMQ's REST message API: POST sends a message, and GET
// or DELETE consumes one.
package rest

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
	"github.com/petrel/petrel/internal/transport/web"
)

// Path is where the API is. A destination's name may follow it after a slash.
const Path = "/api/message"

// Handler serves the API for one term of a broker.
type Handler struct {
	core    *core.Core
	origins web.Origins
	maxBody int64
	// room is the memory for large bodies that are arriving or waiting to be stored.
	room *semaphore.Weighted

	mu            sync.Mutex
	subscriptions map[subscriptionKey]*receiver
	// byOwner finds the subscriptions of one client.
	byOwner map[owner]map[subscriptionKey]struct{}
}

// New returns a handler for Path and all below it, which accepts bodies of up to
// maxBody bytes.
func New(messaging *core.Core, origins web.Origins, maxBody int) *Handler {
	return &Handler{
		core: messaging, origins: origins, subscriptions: map[subscriptionKey]*receiver{}, byOwner: map[owner]map[subscriptionKey]struct{}{},
		maxBody: int64(maxBody), room: semaphore.NewWeighted(max(messaging.MemoryLimit()/4, int64(maxBody))),
	}
}

// statusError is an error that knows its HTTP status.
type statusError struct {
	status int
	error
}

func refuse(status int, format string, args ...any) error {
	return statusError{status, fmt.Errorf(format, args...)}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A message is a stranger's text, which must never run as one of the broker's pages.
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if err := h.serve(w, r); err != nil {
		status := statusOf(err)
		if status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", `Basic realm="Petrel", charset="UTF-8"`)
		}
		http.Error(w, err.Error(), status)
	}
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request) error {
	if r.URL.Path != Path && !strings.HasPrefix(r.URL.Path, Path+"/") {
		return refuse(http.StatusNotFound, "messages are sent and received under %s/", Path)
	}
	if err := h.origins.Check(r); err != nil {
		return statusError{http.StatusForbidden, err}
	}
	if origin := r.Header.Get("Origin"); origin != "" {
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Expose-Headers", "*")
	}
	var act func(http.ResponseWriter, *request) error
	switch r.Method {
	case http.MethodOptions:
		w.Header().Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
		w.Header().Set("Access-Control-Allow-Headers", "Authorization, Content-Type, selector")
		return nil
	case http.MethodPost:
		act = h.post
	case http.MethodGet, http.MethodDelete:
		act = h.receive
	default:
		w.Header().Set("Allow", "GET, POST, DELETE")
		return refuse(http.StatusMethodNotAllowed, "POST sends a message, and GET or DELETE consumes one")
	}
	checked, err := h.check(r)
	if err != nil {
		return err
	}
	return act(w, checked)
}

// request is an HTTP request whose login has been accepted.
type request struct {
	*http.Request
	login      core.Login
	who        core.Identity
	parameters url.Values
}

func (h *Handler) check(r *http.Request) (_ *request, err error) {
	login := core.Login{Protocol: "rest", RemoteAddress: r.RemoteAddr, Credentials: core.Credentials{PerRequest: true}}
	login.User, login.Password, _ = r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		login.Password = token
	}
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		login.Certificates = r.TLS.VerifiedChains[0]
	}
	if err := h.core.Verify(&login); errors.Is(err, core.ErrLoginUnavailable) {
		return nil, core.ErrLoginUnavailable
	} else if err != nil {
		return nil, core.ErrLogin
	}
	checked := &request{Request: r, login: login, who: login.Identity()}
	checked.parameters, err = parseParameters(r.URL.RawQuery)
	return checked, err
}

func parseParameters(text string) (url.Values, error) {
	values, err := url.ParseQuery(strings.ReplaceAll(text, ";", "%3B"))
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "a parameter is not URL-encoded: %w", err)
	}
	return values, nil
}

// destination is a topic unless the request says otherwise, as in ActiveMQ.
func (r *request) destination() (address.Address, error) {
	kind := address.KindTopic
	switch given := r.parameters.Get("type"); strings.ToLower(given) {
	case "queue":
		kind = address.KindQueue
	case "topic", "":
	default:
		return address.Address{}, refuse(http.StatusBadRequest, "type must be queue or topic, not %q", given)
	}
	name := r.parameters.Get("destination")
	if name == "" {
		name = strings.Trim(strings.TrimPrefix(r.URL.Path, Path), "/")
	}
	destination := address.Parse(strings.Clone(name), kind) // a destination must not keep the request in memory
	if !r.parameters.Has("destination") {
		destination.Name = strings.ReplaceAll(destination.Name, "/", ".")
	}
	if destination.Name == "" {
		return destination, refuse(http.StatusBadRequest, "name a destination: %s/NAME?type=queue", Path)
	}
	return destination, nil
}

func statusOf(err error) int {
	if known, ok := errors.AsType[statusError](err); ok {
		return known.status
	}
	for _, kind := range []struct {
		err    error
		status int
	}{
		{core.ErrLogin, http.StatusUnauthorized},
		{core.ErrDenied, http.StatusForbidden},
		{core.ErrNoDestination, http.StatusNotFound},
		{core.ErrNoSpace, http.StatusInsufficientStorage},
		{core.ErrSelector, http.StatusBadRequest},
		{core.ErrDestination, http.StatusBadRequest},
		{core.ErrMessage, http.StatusBadRequest},
		{core.ErrLimit, http.StatusBadRequest},
	} {
		if errors.Is(err, kind.err) {
			return kind.status
		}
	}
	return http.StatusServiceUnavailable
}
