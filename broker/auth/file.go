package auth

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/petrel/petrel/broker/internal/javaprops"
)

// File is a source of users.
type File struct {
	// Paths are the files whose change makes a Realm call Read again.
	Paths []string
	// Read logs what looks like a mistake but leaves the file usable.
	Read func(*slog.Logger) ([]User, error)
}

// UsersFile reads lines of "name: password, group, group", as `petrel passwd`
// writes them and as Jetty's jetty-realm.properties has them.
func UsersFile(path string) File {
	return File{[]string{path}, func(log *slog.Logger) ([]User, error) {
		return readUsers(log, path, "", func(user *User, value string) error {
			password, groups, _ := strings.Cut(value, ",")
			password, err := reveal(strings.TrimSpace(password))
			user.Password, user.Groups = Secret(password), javaprops.List(groups)
			return err
		})
	}}
}

// PropertiesFiles reads the files of ActiveMQ's PropertiesLoginModule: lines of
// "name=password", and of "group=name,name". The second path may be empty.
func PropertiesFiles(users, groups string) File {
	return File{[]string{users, groups}, func(log *slog.Logger) ([]User, error) {
		return readUsers(log, users, groups, func(user *User, value string) error {
			user.Password = Secret(value)
			return nil
		})
	}}
}

// CertificateFiles reads the files of ActiveMQ's TextFileCertificateLoginModule:
// lines of "name=subject", and of "group=name,name". The second path may be empty.
func CertificateFiles(users, groups string) File {
	return File{[]string{users, groups}, func(log *slog.Logger) ([]User, error) {
		return readUsers(log, users, groups, func(user *User, value string) error {
			user.Subject = value
			return nil
		})
	}}
}

func readUsers(log *slog.Logger, usersPath, groupsPath string, fill func(*User, string) error) ([]User, error) {
	values, err := javaprops.Read(usersPath)
	if err != nil {
		return nil, err
	}
	groupsOf := map[string][]string{}
	if groupsPath != "" {
		groups, err := javaprops.Read(groupsPath)
		if err != nil {
			return nil, err
		}
		for _, group := range slices.Sorted(maps.Keys(groups)) {
			for _, member := range javaprops.List(groups[group]) {
				if _, known := values[member]; !known {
					log.Warn("a group lists a name that is not a user's; a line is group=user,user", "file", groupsPath, "group", group, "name", member, "users", usersPath)
				}
				groupsOf[member] = append(groupsOf[member], group)
			}
		}
	}
	var users []User
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if values[name] == "" {
			// The line is not quoted, since it may be a password that has slipped onto its own line.
			return nil, fmt.Errorf("%s: a line has a name and nothing after it", usersPath)
		}
		user := User{Name: name, Groups: groupsOf[name]}
		if err := fill(&user, values[name]); err != nil {
			return nil, fmt.Errorf("%s: user %q: %w", usersPath, name, err)
		}
		users = append(users, user)
	}
	return users, nil
}

var errObfuscation = errors.New("the OBF: password is damaged")

// reveal undoes Jetty's "OBF:", which writes each byte as four digits in base 36.
func reveal(password string) (string, error) {
	rest, obfuscated := strings.CutPrefix(password, "OBF:")
	if !obfuscated {
		return password, nil
	}
	var plain []byte
	for rest != "" {
		digits, wide := strings.CutPrefix(rest, "U")
		if len(digits) < 4 {
			return "", errObfuscation
		}
		n, err := strconv.ParseUint(digits[:4], 36, 32)
		if err != nil {
			return "", errObfuscation
		}
		if rest = digits[4:]; wide {
			plain = append(plain, byte(n>>8))
		} else {
			plain = append(plain, byte((n/256+n%256-254)/2))
		}
	}
	return string(plain), nil
}

// fileVersions holds nil for a file that is missing.
type fileVersions []os.FileInfo

func versionsOf(files []File) (versions fileVersions) {
	for _, file := range files {
		for _, path := range file.Paths {
			info, _ := os.Stat(path) // reading the file reports what is wrong
			versions = append(versions, info)
		}
	}
	return versions
}

func (v fileVersions) equal(other fileVersions) bool {
	return slices.EqualFunc(v, other, func(a, b os.FileInfo) bool {
		if a == nil || b == nil {
			return a == b
		}
		return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
	})
}
