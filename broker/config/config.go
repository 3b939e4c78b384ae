// Package config reads an activemq.xml into a [broker.Config], and says of each
// setting in it whether it is applied, different, not needed, unsupported or refused.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/internal/filestamp"
)

// DefaultDataDir is ActiveMQ's data directory for a broker that names none.
const DefaultDataDir = "activemq-data"

// Options is what a file leaves to its surroundings.
type Options struct {
	// Properties fill placeholders before any other source does, as Java's -D would.
	Properties map[string]string
	// LookupEnv reads the environment. Default os.LookupEnv.
	LookupEnv func(name string) (string, bool)
	// DataDir replaces ${activemq.data} and the broker's dataDirectory.
	DataDir string
	// Heap is the bytes of which percentOfJvmHeap takes its part. With 0, that
	// setting leaves the memory limit at its default.
	Heap int64

	// Users come beside the file's own.
	Users []auth.File
	// LDAP and OAuth2 make the directories of those login modules: ldap.FromModule and token.FromModule,
	// beneath package auth. Without its function a module is refused, and its libraries are not linked.
	LDAP, OAuth2 func(auth.Module) (auth.Directory, error)
	// AllowAnonymous permits ports beyond loopback on a broker without users.
	AllowAnonymous bool
	// TLS, if it names a key, replaces the file's sslContext.
	TLS broker.TLS

	// SkipPorts, SkipStore and SkipConsole pass over those parts of the file,
	// for a caller that has its own.
	SkipPorts, SkipStore, SkipConsole bool
	// SkipPlugins is for a caller that wants only the store. The File then has no users and no permissions.
	SkipPlugins bool
	// CheckStore, if set, adds a store engine's own remarks and refusal to the report.
	CheckStore func(Store) (notes []string, err error)

	// Logger becomes the broker's.
	Logger *slog.Logger
}

// File is what an activemq.xml asks for.
type File struct {
	// Broker has no Store: the caller opens the one that Store describes.
	Broker broker.Config
	Store  Store
	// Console is nil unless the file, or one that it imports, sets up Jetty.
	Console *Console
	// Settings are in the order of the files and their lines.
	Settings []Setting

	// Realm has the users behind Broker.Authenticate. It is nil if there are none.
	Realm *auth.Realm
	// CheckPeriod is how often a [Reloader] looks for a changed file. Zero is never.
	CheckPeriod time.Duration
	// stamps are those of the files that were read.
	stamps filestamp.Stamps
}

// Status says what became of a setting.
type Status string

// The statuses.
const (
	// Applied is for what behaves as in ActiveMQ.
	Applied Status = "applied"
	// Different has an effect, and its note says how that differs from ActiveMQ's.
	Different Status = "different"
	// NotNeeded is for what tunes Java, or asks for what Petrel does anyway.
	NotNeeded Status = "not needed"
	// Unsupported has no effect, which loses no message and opens no door.
	Unsupported Status = "unsupported"
	// Refused is a mistake, or something unsupported that is not safe to ignore.
	Refused Status = "refused"
)

// Setting is an element or an attribute. It never holds a password.
type Setting struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Name   string `json:"name"`
	Value  string `json:"value,omitempty"`
	Status Status `json:"status"`
	Note   string `json:"note,omitempty"`
}

// String returns one line, which starts with the file and the line number.
func (s Setting) String() string { return fmt.Sprintf("%s:%d: %s", s.File, s.Line, s.Summary()) }

// Summary returns the name, the value and the note.
func (s Setting) Summary() string {
	text := s.Name
	if s.Value != "" {
		text += fmt.Sprintf("=%q", s.Value)
	}
	if s.Note != "" {
		text += ": " + s.Note
	}
	return text
}

// Warn logs a setting that is [Unsupported].
func (s Setting) Warn(log *slog.Logger) {
	log.Warn("unsupported setting", "at", fmt.Sprintf("%s:%d", s.File, s.Line), "setting", s.Name, "effect", s.Note)
}

// RefusalError lists all the settings that keep a broker from starting. It is
// also a [broker.ErrAnonymous] if that is among the reasons.
type RefusalError struct {
	Settings []Setting
	exposed  bool
}

func (e *RefusalError) Error() string {
	lines := []string{"the configuration is refused:"}
	for _, setting := range e.Settings {
		lines = append(lines, setting.String())
	}
	return strings.Join(lines, "\n  ")
}

// Is serves errors.Is.
func (e *RefusalError) Is(target error) bool { return e.exposed && target == broker.ErrAnonymous }

// Load reads a file and those that it names. It writes nothing and opens no
// port. With a [*RefusalError], the File has only its Settings.
func Load(path string, options Options) (*File, error) {
	l, root, err := newLoader(path, options)
	if err != nil {
		return nil, err
	}
	if root != nil {
		l.load(root)
	}
	return l.result()
}

// newLoader returns no root for a file that is malformed, which is then among the settings.
func newLoader(path string, options Options) (*loader, *element, error) {
	if options.LookupEnv == nil {
		options.LookupEnv = os.LookupEnv
	}
	l := &loader{options: options, byID: map[string]*element{}, nodes: map[*element]*node{}}
	l.values = newPlaceholders(filepath.Dir(path), options)
	root, err := l.parse(path)
	if _, malformed := errors.AsType[*syntaxError](err); malformed {
		return l, nil, nil
	}
	return l, root, err
}

// loader holds all that is known while one configuration is read.
type loader struct {
	options Options
	values  *placeholders
	file    File
	// paths lists the XML files in the order in which they were met.
	paths []string
	// beans are the top-level definitions of all those files.
	beans    []*node
	byID     map[string]*element
	nodes    map[*element]*node
	opened   []*node
	settings []*Setting
	exposed  bool
	hints    int
}

func (l *loader) load(root *element) {
	l.collect(root)
	l.readConfigurers()
	var brokers []*node
	for _, bean := range l.beans {
		if bean.kind == "broker" {
			brokers = append(brokers, bean)
		}
	}
	if len(brokers) == 0 {
		l.report(root.place, root.name).refuse("there is no <broker> in it, so this is not a broker's file")
		l.settings = slices.DeleteFunc(l.settings, func(s *Setting) bool { return s.Status != Refused })
		return
	}
	for _, other := range brokers[1:] {
		other.dismiss(Refused, "one process runs one broker; give each a file of its own")
	}
	l.readBroker(brokers[0])
	l.readConsole()
	l.judgeOtherBeans()
	for _, n := range l.opened {
		n.refuseUnread()
	}
}

func (l *loader) result() (*File, error) {
	refusal := &RefusalError{exposed: l.exposed}
	slices.SortStableFunc(l.settings, func(a, b *Setting) int {
		return cmp.Or(cmp.Compare(slices.Index(l.paths, a.File), slices.Index(l.paths, b.File)), cmp.Compare(a.Line, b.Line))
	})
	for _, setting := range l.settings {
		l.file.Settings = append(l.file.Settings, *setting)
		if setting.Status == Refused {
			refusal.Settings = append(refusal.Settings, *setting)
		}
	}
	if refusal.Settings != nil {
		return &File{Settings: l.file.Settings, stamps: l.file.stamps}, refusal
	}
	return &l.file, nil
}

// track is for files that are about to be read, so that a change to them can be noticed.
func (l *loader) track(paths ...string) {
	l.file.stamps = append(l.file.stamps, filestamp.Of(paths...)...)
}

// report adds a setting, which is applied until something else is said of it.
func (l *loader) report(at place, name string) *Setting {
	setting := &Setting{File: at.file, Line: at.line, Name: name, Status: Applied}
	l.settings = append(l.settings, setting)
	return setting
}

// mark keeps the first refusal, which is the cause of any later one.
func (s *Setting) mark(status Status, note string) {
	if s.Status != Refused {
		s.Status, s.Note = status, note
	}
}

func (s *Setting) refuse(format string, args ...any) { s.mark(Refused, fmt.Sprintf(format, args...)) }

func (s *Setting) refuseFor(err error) {
	if err != nil {
		s.mark(Refused, strings.ReplaceAll(err.Error(), "\n", "; "))
	}
}
