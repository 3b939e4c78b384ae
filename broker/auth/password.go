package auth

import (
	"crypto/md5"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/bcrypt"
)

const (
	// bcryptLength is all that bcrypt reads of a password.
	bcryptLength = 72
	// maxCost takes seconds; each step beyond it doubles that.
	maxCost = 16
	// longestWait is within the time that a port gives a client to log in.
	longestWait = 20 * time.Second
)

var errBusy = errors.New("too many logins are waiting to be checked; try again")

// hashers bounds the slow hashes that the whole process computes at once.
var hashers = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/4))

// Hash returns a bcrypt hash to store in place of a password.
func Hash(password string) (string, error) {
	if password == "" || len(password) > bcryptLength {
		return "", fmt.Errorf("a password must have 1 to %d bytes", bcryptLength)
	}
	if strings.Contains(password, "\x00") { // no login would match it
		return "", errors.New("a password cannot hold a NUL, as text in UTF-16 does")
	}
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.DefaultCost)
	return string(hash), err
}

// password checks attempts against one stored password. A slow hash is computed
// only until the right password has been seen; a salted digest of that then
// decides every attempt, right or wrong.
type password struct {
	stored Secret
	salt   string
	known  atomic.Pointer[[sha256.Size]byte]
	md5    []byte
	// turn lets one attempt at a time wait for a hasher, so that a crowd at one
	// name costs the other names one place in the line. It is nil unless the hash is slow.
	turn chan struct{}
}

func newPassword(stored Secret) (*password, error) {
	p, text := &password{stored: stored, salt: rand.Text()}, string(stored)
	switch {
	case isBcrypt(text):
		if cost, err := bcrypt.Cost([]byte(text)); err != nil || len(text) != 60 || cost > maxCost {
			return nil, fmt.Errorf("the bcrypt hash is damaged, or its cost is above %d", maxCost)
		}
		p.turn = make(chan struct{}, 1)
	case strings.HasPrefix(text, "MD5:"):
		var err error
		p.md5, err = hex.DecodeString(text[len("MD5:"):])
		if err != nil || len(p.md5) != md5.Size {
			return nil, errors.New("the MD5 digest is damaged")
		}
	case isOtherScheme(text):
		// As plain text, it would let in whoever can read the file, and not its owner.
		return nil, errors.New("the password is hashed or encrypted in a form that cannot be checked; make a hash with `petrel passwd`")
	default:
		p.known.Store(new(p.digest(text)))
	}
	return p, nil
}

func isBcrypt(text string) bool { return hasAnyPrefix(text, "$2a$", "$2b$", "$2y$") }

func isOtherScheme(text string) bool {
	return hasAnyPrefix(text, "CRYPT:", "ENC(", "$argon2", "$apr1$", "$5$", "$6$", "{SHA}", "{SSHA}", "{bcrypt}", "{CRYPT}")
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(text, prefix) {
			return true
		}
	}
	return false
}

func (p *password) isSlow() bool { return p.turn != nil }

func (p *password) digest(text string) [sha256.Size]byte { return sha256.Sum256([]byte(p.salt + text)) }

func (p *password) check(attempt string) error {
	if p.md5 != nil {
		sum := md5.Sum([]byte(attempt))
		return verdict(sum[:], p.md5)
	}
	if p.known.Load() == nil {
		if err := p.learn(attempt); err != nil {
			return err
		}
	}
	digest := p.digest(attempt)
	return verdict(digest[:], p.known.Load()[:])
}

func verdict(given, wanted []byte) error {
	if subtle.ConstantTimeCompare(given, wanted) != 1 {
		return errWrongLogin
	}
	return nil
}

// learn returns nil once the right password is known, from this attempt or another.
func (p *password) learn(attempt string) error {
	// bcrypt cannot tell these from a shorter password, which they would then lock out.
	if len(attempt) > bcryptLength || strings.Contains(attempt, "\x00") {
		return errWrongLogin
	}
	deadline := time.After(longestWait)
	for _, line := range []chan struct{}{p.turn, hashers} {
		select {
		case line <- struct{}{}:
			defer func() { <-line }()
		case <-deadline:
			return errBusy
		}
		if p.known.Load() != nil {
			return nil
		}
	}
	began := time.Now()
	if bcrypt.CompareHashAndPassword([]byte(p.stored), []byte(attempt)) != nil {
		time.Sleep(time.Since(began)) // so guesses keep a hasher busy half the time at most
		return errWrongLogin
	}
	p.known.Store(new(p.digest(attempt)))
	return nil
}
