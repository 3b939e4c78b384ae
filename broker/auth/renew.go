package auth

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/internal/filestamp"
)

// How often Watch looks at the files, and asks the directories about their users.
const (
	filePeriod      = 500 * time.Millisecond
	directoryPeriod = time.Minute
)

// origin is how a user logged in, and so how to find it again.
type origin struct {
	kind originKind
	// key is a certificate's subject, or a directory's source.
	key string
	// member is set for a Searchable directory. The identity's groups are as new as lookup, or newer.
	member *member
	lookup *lookup
	// expires is zero for a login that lasts.
	expires time.Time
}

type originKind uint8

const (
	byPassword originKind = iota
	byCertificate
	byDirectory
	anonymously
)

// Renew makes an Identity [broker.Renewable]. A changed password does not end a login.
func (i *Identity) Renew() (broker.Identity, error) {
	if end := i.origin.expires; !end.IsZero() && !time.Now().Before(end) {
		return nil, fmt.Errorf("the token of user %q has expired", i.name)
	}
	i.realm.expiries.note(i.origin.expires)
	e := i.realm.settled.Load()
	if e.number < i.edition { // it logged in from files that may still be changing
		return nil, nil
	}
	renewed := e.find(i)
	switch {
	case renewed == nil || renewed.name != i.name:
		return nil, fmt.Errorf("user %q has been removed", i.name)
	case e.number == i.edition && slices.Equal(renewed.groups, i.groups):
		return nil, nil
	}
	return renewed, nil
}

// find returns nil if the user has gone.
func (e *edition) find(who *Identity) *Identity {
	from := who.origin
	switch from.kind {
	case byPassword:
		return e.byName[canonical(who.name)].identity
	case byCertificate:
		return e.withSubject(from.key)
	case anonymously:
		return e.anonymous
	}
	if !slices.ContainsFunc(e.directories, from.mayBeIn) {
		return nil
	}
	if from.member == nil || from.member.latest.Load() == from.lookup {
		return e.identity(who.name, who.groups, from)
	}
	from.lookup = from.member.latest.Load()
	if from.lookup.gone {
		return nil
	}
	return e.identity(who.name, from.lookup.groups, from)
}

// mayBeIn is true of any Searchable for a member, since only a search can tell.
func (from origin) mayBeIn(directory Directory) bool {
	_, searchable := directory.(Searchable)
	return searchable && from.member != nil || directory.Source() == from.key
}

// Replace gives the realm the users and permissions of another, which is not used afterwards.
// They hold for later logins at once, and for open connections after [broker.Broker.ReviewLogins].
func (r *Realm) Replace(next *Realm) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.config, r.rights, r.stamps, r.broken = next.config, next.rights, next.stamps, false
	_ = r.use(next.fromFiles) // New has checked these users
	r.settled.Store(r.latest)
	select {
	case r.replaced <- struct{}{}:
	default:
	}
}

// Watch calls review, which is normally [broker.Broker.ReviewLogins], whenever connected users may
// have changed: within a second or so of a change to a file or the expiry of a token, and after asking
// each [Searchable] directory, which it does once a minute and after Replace. It returns when ctx ends.
func (r *Realm) Watch(ctx context.Context, review func()) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { r.watchDirectories(ctx, review) })
	var seen filestamp.Stamps
	for ticks := time.Tick(filePeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		var changed bool
		seen, changed = r.settle(seen)
		if expired := r.expiries.takeDue(); expired || changed {
			review()
		}
	}
}

// settle lets the files count for open connections, if they can be used and have stood still
// since they were last seen. A file that an editor has only half written then ends no connection.
func (r *Realm) settle(seen filestamp.Stamps) (now filestamp.Stamps, changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now = r.stamps.Now()
	if !now.Equal(seen) {
		return now, false
	}
	r.loadIfChanged(now)
	if r.broken || !r.stamps.Now().Equal(now) {
		return now, false
	}
	return now, r.settled.Swap(r.latest) != r.latest
}

func (r *Realm) watchDirectories(ctx context.Context, review func()) {
	for ticks := time.Tick(directoryPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		case <-r.replaced:
		}
		if r.lookUpMembers(ctx) {
			review()
		}
	}
}

// lookUpMembers reports whether it learnt of any. While a directory is down, its users stay as they were.
func (r *Realm) lookUpMembers(ctx context.Context) (learnt bool) {
	e := r.settled.Load()
	down := make([]bool, len(e.directories))
	for _, m := range r.members.all() {
		if ctx.Err() != nil {
			break
		}
		if found := e.lookUp(m, down); found != nil {
			m.latest.Store(found)
			learnt = true
		}
	}
	return learnt
}

// lookUp returns nil if the answer depends on a directory that is down. It marks those, so that each is waited for once.
func (e *edition) lookUp(m *member, down []bool) *lookup {
	isOwn := func(d Directory) bool { return d.Source() == m.source }
	hasOwn, outcome := slices.ContainsFunc(e.directories, isOwn), &lookup{gone: true}
	for i, directory := range e.directories {
		searchable, ok := directory.(Searchable)
		if !ok || hasOwn && !isOwn(directory) {
			continue
		}
		if !down[i] {
			account, err := searchable.Find(m.name)
			if err == nil && (hasOwn || m.entry != "" && account.Entry == m.entry) {
				return &lookup{groups: account.Groups}
			}
			if !errors.Is(err, broker.ErrLoginUnavailable) {
				continue
			}
			e.realm.logOutage(e, directory, err)
		}
		down[i], outcome = true, nil
	}
	return outcome
}
