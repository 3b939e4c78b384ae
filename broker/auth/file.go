package auth

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/petrel/petrel/broker/internal/javaprops"
)

// File is a source of users.
type File struct {
	// Paths are the files whose change makes a Realm call Read again.
	Paths []string
	// Read logs what looks like a mistake but leaves the file usable. If it returns
	// users with an error, they are all whom the file still names.
	Read func(*slog.Logger) ([]User, error)
}

// UsersFile reads lines of "name: password, group, group", as `petrel passwd`
// writes them and as Jetty's jetty-realm.properties has them.
func UsersFile(path string) File {
	return File{[]string{path}, func(log *slog.Logger) ([]User, error) {
		return readUsers(log, readEntries, path, "", func(user *User, value string) error {
			password, groups, hasComma := strings.Cut(value, ",")
			if hasSpace(strings.TrimSpace(password)) && (!hasComma || slices.ContainsFunc(javaprops.List(groups), hasSpace)) {
				return errProse
			}
			password, err := javaprops.Deobfuscate(strings.TrimSpace(password))
			user.Password, user.Groups = Secret(password), javaprops.List(groups)
			return err
		})
	}}
}

// PropertiesFiles reads the files of ActiveMQ's PropertiesLoginModule: lines of
// "name=password", and of "group=name,name". The second path may be empty.
func PropertiesFiles(users, groups string) File {
	return File{[]string{users, groups}, func(log *slog.Logger) ([]User, error) {
		return readUsers(log, javaprops.Read, users, groups, func(user *User, value string) error {
			user.Password = Secret(value)
			return nil
		})
	}}
}

// CertificateFiles reads the files of ActiveMQ's TextFileCertificateLoginModule:
// lines of "name=subject", and of "group=name,name". The second path may be empty.
func CertificateFiles(users, groups string) File {
	return File{[]string{users, groups}, func(log *slog.Logger) ([]User, error) {
		return readUsers(log, javaprops.Read, users, groups, func(user *User, value string) error {
			user.Subject = value
			return nil
		})
	}}
}

// entryStart matches a name and its colon or equals sign. Java also takes a space
// between a key and its value, which makes an account of any two words. A name does
// not start as a comment does in other languages.
var entryStart = regexp.MustCompile(`^\s*(?:\\.|[^\s:=\\;/<-])(?:\\.|[^\s:=\\])*\s*[:=]`)

// readEntries returns every name in a UsersFile, even with an error for some of its
// lines. It returns nil if it cannot read the file. No error quotes a line, since
// that may be a password which has slipped onto its own line.
func readEntries(path string) (map[string]string, error) {
	text, err := javaprops.ReadText(path)
	if err != nil {
		return nil, err
	}
	entries := map[string]string{}
	var problems []error
	for _, line := range javaprops.Lines(text) {
		_, repeated := entries[line.Key]
		switch {
		case !line.IsEntry && line.Err == nil:
			continue
		case line.Err != nil || !entryStart.MatchString(line.Text):
			problems = append(problems, fmt.Errorf("%s:%d: the line is not a name, a : or =, and a value; a comment starts with #", path, line.Number))
			continue
		case repeated:
			problems = append(problems, fmt.Errorf("%s:%d: %q is given twice", path, line.Number, line.Key))
		}
		entries[line.Key] = line.Value
	}
	return entries, errors.Join(problems...)
}

func readUsers(log *slog.Logger, read func(path string) (map[string]string, error), usersPath, groupsPath string, fill func(*User, string) error) ([]User, error) {
	values, err := read(usersPath)
	if values == nil {
		return nil, err
	}
	problems := []error{err}
	groupsOf := map[string][]string{}
	if groupsPath != "" {
		groups, err := read(groupsPath)
		problems = append(problems, err)
		for _, group := range slices.Sorted(maps.Keys(groups)) {
			for _, member := range javaprops.List(groups[group]) {
				if _, known := values[member]; !known {
					log.Warn("a group lists a name that is not a user's; a line is group=user,user", "file", groupsPath, "group", group, "name", member, "users", usersPath)
				}
				groupsOf[member] = append(groupsOf[member], group)
			}
		}
	}
	users := []User{}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		user := User{Name: name, Groups: groupsOf[name]}
		if values[name] == "" {
			problems = append(problems, fmt.Errorf("%s: a line has a name and nothing after it", usersPath))
		} else if err := fill(&user, values[name]); err != nil {
			problems = append(problems, fmt.Errorf("%s: user %q: %w", usersPath, name, err))
		}
		users = append(users, user)
	}
	return users, errors.Join(problems...)
}

var errProse = errors.New(`the line reads like a note: start it with #, or if it is a user, put a comma after the password and no space in a group`)

func hasSpace(text string) bool { return strings.ContainsFunc(text, unicode.IsSpace) }
