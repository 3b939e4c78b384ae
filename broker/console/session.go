package console

import (
	"crypto/rand"
	"crypto/sha256"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/broker"
)

const (
	// sessionHeader is in every request of the console's pages. It is empty until the user first signs in.
	// A cookie would also go to every other port of the host, and with the requests of other sites.
	sessionHeader = "Petrel-Session"
	sessionLife   = 12 * time.Hour
	// sessionsPerUser is how many a user may have. One more ends the oldest.
	sessionsPerUser = 20
	maxSignIn       = 64 << 10
)

// session keeps the credentials, not the identity. Each request is authenticated
// anew, so a changed password, a withdrawn permission or an expired token counts at once.
type session struct {
	user           string
	name, password string
	began          time.Time
}

type sessionKey [sha256.Size]byte

func keyOf(token string) sessionKey { return sha256.Sum256([]byte(token)) }

type sessions struct {
	mu    sync.Mutex
	byKey map[sessionKey]session
}

func (s *sessions) begin(fresh session) (token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byKey, func(_ sessionKey, old session) bool { return old.endedAt(fresh.began) })
	own := slices.DeleteFunc(slices.Collect(maps.Keys(s.byKey)), func(key sessionKey) bool { return s.byKey[key].user != fresh.user })
	if len(own) >= sessionsPerUser {
		delete(s.byKey, slices.MinFunc(own, func(a, b sessionKey) int { return s.byKey[a].began.Compare(s.byKey[b].began) }))
	}
	if s.byKey == nil {
		s.byKey = map[sessionKey]session{}
	}
	token = rand.Text()
	s.byKey[keyOf(token)] = fresh
	return token
}

func (s session) endedAt(now time.Time) bool { return now.Sub(s.began) >= sessionLife }

func (s *sessions) find(token string, now time.Time) (session, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, exists := s.byKey[keyOf(token)]
	if !exists || found.endedAt(now) {
		return session{}, false
	}
	return found, true
}

func (s *sessions) end(token string) (session, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, exists := s.byKey[keyOf(token)]
	delete(s.byKey, keyOf(token))
	return found, exists
}

func (c *Console) signIn(r *request) error {
	var form struct {
		User     string `json:"user"`
		Password string `json:"password"`
	}
	if err := r.decodeUpTo(maxSignIn, &form); err != nil {
		return err
	}
	if c.authenticator() == nil {
		return badRequest("this console has no users")
	}
	if form.Password == "" {
		return broker.ErrLogin
	}
	who, err := c.identify(r.Request, broker.Credentials{User: form.User, Password: form.Password})
	if err != nil {
		return err
	}
	c.sessions.end(r.Header.Get(sessionHeader))
	c.log.Info("console sign-in", "user", who.name(), "from", r.RemoteAddr)
	return r.reply(map[string]string{"session": c.sessions.begin(session{who.name(), form.User, form.Password, time.Now()})})
}

func (c *Console) signOut(r *request) error {
	if ended, existed := c.sessions.end(r.Header.Get(sessionHeader)); existed {
		c.log.Info("console sign-out", "user", ended.user, "from", r.RemoteAddr)
	}
	return r.reply(struct{}{})
}

// fromOwnPages reports whether a refusal leads to the sign-in page, and so needs no Basic challenge.
func fromOwnPages(r *http.Request) bool { return r.Header[sessionHeader] != nil }
