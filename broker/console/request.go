package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/address"
	"github.com/petrel/petrel/broker/internal/core"
)

const (
	defaultLimit = 100
	// maxMessages bounds a page whose items have to be read from disk.
	maxMessages = 1000
	maxRequest  = 16 << 20
)

// Failure is the answer to a request that failed.
type Failure struct {
	Error string `json:"error"`
}

// Page is a part of a list.
type Page[T any] struct {
	Items []T `json:"items"`
	// Total counts the whole list. It is left out for messages and jobs.
	Total int  `json:"total,omitempty"`
	More  bool `json:"more"`
}

// Changed is the answer to a change: how many things it affected.
type Changed struct {
	Count int `json:"count"`
	// Left counts the dead letters that a retry chose but left where they are, because they
	// are with a consumer, or have no queue or durable subscription to which the user may return them.
	Left int `json:"left,omitempty"`
}

// request is an HTTP request whose login has been accepted.
type request struct {
	*http.Request
	user
	w     http.ResponseWriter
	query url.Values
	// admin is nil between terms.
	admin    broker.Admin
	settings broker.Config
	// left is a change's [Changed.Left].
	left int
	// termName is what term has returned.
	termName string
}

// forAnyone makes a handler that checks no login, so its request has no user.
func (c *Console) forAnyone(handle func(*request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		current, _ := c.broker.Admin()
		err := handle(&request{Request: r, w: w, query: r.URL.Query(), admin: current, settings: c.broker.Config()})
		if err == nil {
			return
		}
		if statusOf(err) == http.StatusUnauthorized && !fromOwnPages(r) {
			w.Header().Set("WWW-Authenticate", `Basic realm="Petrel", charset="UTF-8"`)
		}
		fail(w, err)
	})
}

func (c *Console) loggedIn(handle func(*request) error) http.Handler {
	return c.forAnyone(func(r *request) (err error) {
		r.user, err = c.authenticate(r.Request)
		if err != nil {
			return err
		}
		return handle(r)
	})
}

func (r *request) brokerName() string { return cmp.Or(r.settings.Name, "localhost") }

func (c *Console) duringTerm(handle func(*request) error) func(*request) error {
	return func(r *request) error {
		if r.admin == nil {
			return fmt.Errorf("%w: it is a standby, or is recovering its store", broker.ErrNotServing)
		}
		// Dropping a garbled parameter would widen what was asked for.
		if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
			return badRequest("a parameter is not URL-encoded: %w", err)
		}
		return handle(r)
	}
}

// change makes a handler of a function that takes a JSON body, and logs what it did.
func change[T interface{ subject() string }](log *slog.Logger, action string, apply func(*request, T) (int, error)) func(*request) error {
	return func(r *request) error {
		var body T
		if err := r.decode(&body); err != nil {
			return err
		}
		count, err := apply(r, body)
		if count > 0 {
			log.Info("console change", "action", action, "on", body.subject(), "count", count, "user", r.name(), "from", r.RemoteAddr)
		}
		if err != nil && count > 0 {
			return fmt.Errorf("stopped after %d: %w", count, err)
		} else if err != nil {
			return err
		}
		return r.reply(Changed{Count: count, Left: r.left})
	}
}

func (r *request) decode(into any) error { return r.decodeUpTo(maxRequest, into) }

// decodeUpTo insists on JSON's media type, which no form on another site can send.
func (r *request) decodeUpTo(limit int64, into any) error {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return refuse(http.StatusUnsupportedMediaType, "the request needs Content-Type: application/json")
	}
	decoder := json.NewDecoder(http.MaxBytesReader(r.w, r.Body, limit))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	err := decoder.Decode(into)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse(http.StatusRequestEntityTooLarge, "this request may have %d KiB", limit>>10)
	} else if err != nil {
		return badRequest("the request's JSON: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return badRequest("the request has more than one JSON value")
	}
	return nil
}

func (r *request) reply(value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		r.w.Header().Set("Content-Type", "application/json")
		_, _ = r.w.Write(append(body, '\n')) // a client that has left cannot be told
	}
	return err
}

// address reads a parameter that names a destination. It is zero if that is absent.
func (r *request) address(name string) address.Address {
	if text := r.query.Get(name); text != "" {
		return address.Parse(text, address.KindQueue)
	}
	return address.Address{}
}

// matches reports whether one of the texts contains the search parameter, in any case.
func (r *request) matches(texts ...string) bool {
	search := strings.ToLower(r.query.Get("search"))
	for _, text := range texts {
		if search == "" || strings.Contains(strings.ToLower(text), search) {
			return true
		}
	}
	return false
}

func (r *request) window() (offset, limit int, err error) {
	limit = defaultLimit
	for name, into := range map[string]*int{"offset": &offset, "limit": &limit} {
		if text := r.query.Get(name); text != "" {
			n, err := strconv.ParseUint(text, 10, 30)
			if err != nil {
				return 0, 0, badRequest("%s must be a whole number, not %q", name, text)
			}
			*into = int(n)
		}
	}
	return offset, limit, nil
}

func replyPage[T any](r *request, all []T) error {
	offset, limit, err := r.window()
	if err != nil {
		return err
	}
	from, to := min(offset, len(all)), min(offset+limit, len(all))
	return r.reply(Page[T]{Items: append([]T{}, all[from:to]...), Total: len(all), More: to < len(all)})
}

// replyStream reads no further than the page needs, nor after the client has left.
func replyStream[S, T any](r *request, source func(func(S, error) bool), keep func(S) bool, view func(S) T) error {
	offset, limit, err := r.window()
	if err != nil {
		return err
	}
	if limit > maxMessages {
		return badRequest("limit may be %d at most", maxMessages)
	}
	page := Page[T]{Items: []T{}}
	for item, err := range source {
		if err := errors.Join(err, r.Context().Err()); err != nil {
			return err
		}
		if !keep(item) {
			continue
		}
		offset--
		if offset >= 0 {
			continue
		}
		page.More = len(page.Items) == limit
		if page.More {
			break
		}
		page.Items = append(page.Items, view(item))
	}
	return r.reply(page)
}

// refusal is an error that knows its HTTP status.
type refusal struct {
	status int
	error
}

func refuse(status int, format string, args ...any) error {
	return refusal{status, fmt.Errorf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, format, args...)
}

var statuses = []refusal{
	{http.StatusUnauthorized, broker.ErrLogin},
	{http.StatusForbidden, broker.ErrDenied},
	{http.StatusNotFound, broker.ErrNoDestination},
	{http.StatusNotFound, broker.ErrNoSubscription},
	{http.StatusConflict, broker.ErrInUse},
	{http.StatusInsufficientStorage, broker.ErrNoSpace},
	{http.StatusBadRequest, broker.ErrSelector},
	{http.StatusBadRequest, broker.ErrDestination},
	{http.StatusBadRequest, broker.ErrMessage},
	{http.StatusBadRequest, core.ErrLimit},
	{http.StatusServiceUnavailable, broker.ErrNotServing},
	{http.StatusServiceUnavailable, core.ErrClosed},
}

func statusOf(err error) int {
	if known, ok := errors.AsType[refusal](err); ok {
		return known.status
	}
	for _, known := range statuses {
		if errors.Is(err, known.error) {
			return known.status
		}
	}
	return http.StatusInternalServerError
}

func fail(w http.ResponseWriter, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(statusOf(err))
	_ = json.NewEncoder(w).Encode(Failure{err.Error()}) // a client that has left cannot be told
}
