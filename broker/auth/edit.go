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
// and keeps all else.
func rewrite(path, name string, change func(old string, found bool) (string, error)) error {
	text, err := javaprops.ReadText(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var kept strings.Builder
	var entry, old string
	var found bool
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, "\r\n")
		entry += line + "\n"
		isComment := hasAnyPrefix(strings.TrimSpace(entry), "#", "!")
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 && !isComment {
			continue
		}
		values, err := javaprops.Parse(entry)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if value, ok := values[name]; ok {
			old, found = value, true
		} else {
			kept.WriteString(entry)
		}
		entry = ""
	}
	line, err := change(old, found)
	if err != nil {
		return err
	}
	return replaceFile(path, kept.String()+line+entry)
}

// replaceFile never lets a running broker see half a file. A new one is for its owner alone.
func replaceFile(path, text string) error {
	target, _ := filepath.EvalSymlinks(path) // empty if there is no such file
	path = cmp.Or(target, path)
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
