package rest

import (
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"slices"
	"time"

	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
)

const (
	cookieName = "petrel-rest"

	maxSubscriptions = 10_000
	// A subscription ends when it has had no request for idleTime, or for
	// unclaimedTime if its client has not yet shown that it keeps cookies.
	idleTime      = 30 * time.Minute
	unclaimedTime = 30 * time.Second
)

type owner struct{ user, client string }

type subscriptionKey struct {
	owner
	topic    address.Address
	selector string
}

// client is the name that ties a client's requests together, or "".
func (r *request) client() string {
	if id := r.parameters.Get("clientId"); id != "" {
		return digest("id:" + id)
	}
	if cookie, err := r.Cookie(cookieName); err == nil {
		return digest("cookie:" + cookie.Value)
	}
	return ""
}

// digest makes a name of any length cheap to keep.
func digest(name string) string {
	sum := sha256.Sum256([]byte(name))
	return string(sum[:])
}

func (r *request) user() string {
	if r.who == nil {
		return ""
	}
	return r.who.Name()
}

func (r *request) mayRead(a address.Address) bool {
	return r.who == nil || !slices.ContainsFunc(a.Parts(), func(part address.Address) bool { return !r.who.May(core.Read, part) })
}

// receiverFor returns the request's receiver, and what to call after its use.
// One for a topic is kept, or the messages between two requests would be missed.
// One for a queue is not, and so holds nothing back from other consumers.
func (h *Handler) receiverFor(w http.ResponseWriter, r *request, options core.ConsumerOptions) (*receiver, func(), error) {
	key := subscriptionKey{owner{r.user(), r.client()}, options.Destination, options.Selector}
	rc, err := h.claim(key)
	if rc != nil && !r.mayRead(options.Destination) { // it was made by an earlier login, such as a token with more groups
		h.drop(key, rc)
		rc = nil
	}
	if rc != nil {
		rc.conn.Resume(r.login)
		rc.discardUnless(r.mayRead)
	} else if err == nil {
		rc, err = h.newReceiver(r, options)
	}
	if err != nil {
		return nil, nil, err
	}
	if options.Destination.IsQueue() || r.flag("oneShot") {
		return rc, func() { h.drop(key, rc) }, nil
	}
	keep := idleTime
	if key.client == "" {
		cookie := &http.Cookie{Name: cookieName, Value: rand.Text(), HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteStrictMode}
		http.SetCookie(w, cookie)
		key.client, keep = digest("cookie:"+cookie.Value), unclaimedTime
	}
	if err := h.register(key, rc); err != nil {
		rc.close()
		return nil, nil, err
	}
	return rc, func() { h.release(key, rc, keep) }, nil
}

var errConcurrent = refuse(http.StatusConflict, "another request of this client is already waiting on this topic")

func (h *Handler) claim(key subscriptionKey) (*receiver, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	rc := h.subscriptions[key]
	switch {
	case rc == nil:
		return nil, nil
	case rc.busy:
		return nil, errConcurrent
	case !rc.expiry.Stop(): // it is being dropped
		h.removeLocked(key)
		return nil, nil
	}
	rc.busy = true
	return rc, nil
}

func (h *Handler) register(key subscriptionKey, rc *receiver) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch held := h.subscriptions[key]; {
	case held == rc:
		return nil
	case held != nil:
		return errConcurrent
	case len(h.subscriptions) >= maxSubscriptions:
		return refuse(http.StatusServiceUnavailable, "there are %d REST subscriptions already; use oneShot=true", maxSubscriptions)
	}
	rc.busy, h.subscriptions[key] = true, rc
	if h.byOwner[key.owner] == nil {
		h.byOwner[key.owner] = map[subscriptionKey]struct{}{}
	}
	h.byOwner[key.owner][key] = struct{}{}
	return nil
}

func (h *Handler) removeLocked(key subscriptionKey) {
	delete(h.subscriptions, key)
	delete(h.byOwner[key.owner], key)
	if len(h.byOwner[key.owner]) == 0 {
		delete(h.byOwner, key.owner)
	}
}

func (h *Handler) release(key subscriptionKey, rc *receiver, keep time.Duration) {
	if rc.ended != nil {
		keep = 0
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	rc.busy, rc.expiry = false, time.AfterFunc(keep, func() { h.drop(key, rc) })
}

func (h *Handler) drop(key subscriptionKey, rc *receiver) {
	h.mu.Lock()
	if h.subscriptions[key] == rc {
		h.removeLocked(key)
	}
	h.mu.Unlock()
	rc.close()
}

func (h *Handler) unsubscribe(r *request) {
	leaving := owner{r.user(), r.client()}
	h.mu.Lock()
	defer h.mu.Unlock()
	for key := range h.byOwner[leaving] {
		rc := h.subscriptions[key]
		h.removeLocked(key)
		rc.conn.Abort(refuse(http.StatusGone, "the client has unsubscribed"))
		if !rc.busy {
			rc.expiry.Stop()
		}
	}
}
