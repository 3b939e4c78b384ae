package auth

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/gofrs/flock"

	"github.com/petrel/petrel/broker/internal/javaprops"
)

// SetUser adds a user to a [UsersFile], which need not exist, or changes one.
// The password is stored as a hash. With nil groups a user keeps those it has.
func SetUser(path, name, password string, groups []string) error {
	for _, word := range append([]string{name}, groups...) {
		special := func(r rune) bool {
			return unicode.IsSpace(r) || unicode.IsControl(r) || strings.ContainsRune(`:=,\#!`, r)
		}
		if word == "" || strings.ContainsFunc(word, special) {
			return fmt.Errorf(`%q cannot be a user or a group: it is empty, or has a space or one of :=,\#! in it`, word)
		}
	}
	if !entryStart.MatchString(name + ":") {
		return fmt.Errorf("%q cannot be a user: it starts like a comment", name)
	}
	hash, err := Hash(password)
	if err != nil {
		return err
	}
	return rewrite(path, name, func(old string, _ bool) (string, error) {
		if groups == nil {
			_, kept, _ := strings.Cut(old, ",")
			groups = javaprops.List(kept)
		}
		return name + ": " + strings.Join(append([]string{hash}, groups...), ", ") + "\n", nil
	})
}

// RemoveUser takes a user out of a [UsersFile].
func RemoveUser(path, name string) error {
	return rewrite(path, name, func(_ string, found bool) (string, error) {
		if !found {
			return "", fmt.Errorf("%s has no user %q", path, name)
		}
		return "", nil
	})
}

// rewrite drops a user's entry, adds the line that change makes of its value,
// and keeps all else. It fails afterwards if a broker could not use the file.
func rewrite(path, name string, change func(old string, found bool) (string, error)) error {
	target, _ := filepath.EvalSymlinks(path) // empty if there is no such file
	path = cmp.Or(target, path)
	// Two changes at once would otherwise undo each other, and could bring a user back.
	lock := flock.New(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".lock"), flock.SetPermissions(0o644))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	text, err := javaprops.ReadText(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var kept strings.Builder
	var old string
	var found bool
	for _, line := range javaprops.Lines(text) {
		if line.IsEntry && line.Key == name {
			old, found = line.Value, true
		} else {
			kept.WriteString(line.Text)
		}
	}
	line, err := change(old, found)
	if err != nil {
		return err
	}
	if err := replaceFile(path, kept.String()+line); err != nil {
		return err
	}
	if _, err := New(Config{Files: []File{UsersFile(path)}}); err != nil {
		return fmt.Errorf("the change is saved, but until this is mended no broker starts with the file, and a running one takes only removals from it: %w", err)
	}
	return nil
}

// replaceFile never lets a running broker see half a file. A new one is for its owner alone.
func replaceFile(path, text string) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".users-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(text)
	if old, missing := os.Stat(path); missing == nil {
		err = errors.Join(err, file.Chmod(old.Mode()), keepOwner(file, old))
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
