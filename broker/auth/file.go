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
		return readUsers(log, readProperties, users, groups, func(user *User, value string) error {
			user.Password = Secret(value)
			return nil
		})
	}}
}

// CertificateFiles reads the files of ActiveMQ's TextFileCertificateLoginModule:
// lines of "name=subject", and of "group=name,name". The second path may be empty.
func CertificateFiles(users, groups string) File {
	return File{[]string{users, groups}, func(log *slog.Logger) ([]User, error) {
		return readUsers(log, readProperties, users, groups, func(user *User, value string) error {
			user.Subject = value
			return nil
		})
	}}
}

// entryStart matches a name and its colon or equals sign. Java also takes a space
// between a key and its value, which makes an account of any two words. A name does
// not start as a comment does in other languages.
var entryStart = regexp.MustCompile(`^\s*(?:\\.|[^\s:=\\;/<-])(?:\\.|[^\s:=\\])*\s*[:=]`)

// entries are the lines of a file that are not comments or blanks, by their names.
type entries map[string]javaprops.Line

// readProperties reads as Java does, where a name's last line counts.
func readProperties(path string) (entries, error) {
	text, err := javaprops.ReadText(path)
	if err != nil {
		return nil, err
	}
	found := entries{}
	for _, line := range javaprops.Lines(text) {
		if line.Err != nil {
			return nil, fmt.Errorf(`%s:%d: the line has no name, or a broken escape; write a backslash as \\`, path, line.Number)
		}
		if line.IsEntry {
			found[line.Key] = line
		}
	}
	return found, nil
}

// readEntries returns every name in a UsersFile, even with an error for some of its
// lines. It returns nil if it cannot read the file. No error quotes a line, since
// that may be a password which has slipped onto its own line.
func readEntries(path string) (entries, error) {
	text, err := javaprops.ReadText(path)
	if err != nil {
		return nil, err
	}
	found := entries{}
	var problems []error
	for _, line := range javaprops.Lines(text) {
		_, repeated := found[line.Key]
		switch {
		case !line.IsEntry && line.Err == nil:
			continue
		case line.Err != nil || !entryStart.MatchString(line.Text):
			problems = append(problems, fmt.Errorf("%s:%d: the line is not a name, a : or =, and a value; a comment starts with #", path, line.Number))
			continue
		case repeated:
			problems = append(problems, fmt.Errorf("%s:%d: %q is given twice", path, line.Number, line.Key))
		}
		found[line.Key] = line
	}
	return found, errors.Join(problems...)
}

func readUsers(log *slog.Logger, read func(path string) (entries, error), usersPath, groupsPath string, fill func(*User, string) error) ([]User, error) {
	lines, err := read(usersPath)
	if lines == nil {
		return nil, err
	}
	if len(lines) == 0 && err == nil {
		log.Warn("a file of users names nobody", "file", usersPath)
	}
	groupsOf, groupsErr := readGroups(log, groupsPath, lines)
	problems := []error{err, groupsErr}
	users := []User{}
	for _, name := range slices.Sorted(maps.Keys(lines)) {
		line, user := lines[name], User{Name: name, Groups: groupsOf[canonical(name)]}
		at := fmt.Sprintf("%s:%d", usersPath, line.Number)
		if line.Value == "" {
			problems = append(problems, fmt.Errorf("%s: the line has a name and nothing after it", at))
		} else if err := fill(&user, line.Value); err != nil {
			problems = append(problems, fmt.Errorf("%s: user %q: %w", at, name, err))
		} else if doubt := doubtAbout(line, user); doubt != "" {
			log.Warn("a user's line may not mean what it seems to", "at", at, "why", doubt)
		}
		users = append(users, user)
	}
	return users, errors.Join(problems...)
}

// readGroups returns each user's groups by its canonical name. An empty path has none.
func readGroups(log *slog.Logger, path string, users entries) (map[string][]string, error) {
	if path == "" {
		return nil, nil
	}
	groupsOf := map[string][]string{}
	for name := range users {
		groupsOf[canonical(name)] = nil
	}
	groups, err := readProperties(path)
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		line := groups[group]
		for _, member := range javaprops.List(line.Value) {
			key := canonical(member)
			if earlier, known := groupsOf[key]; known {
				groupsOf[key] = append(earlier, group)
			} else {
				log.Warn("a group lists a name that is not a user's; a line is group=user,user", "at", fmt.Sprintf("%s:%d", path, line.Number), "group", group, "name", member)
			}
		}
	}
	return groupsOf, err
}

var (
	quotedValue   = regexp.MustCompile(`^(?:"[^"]*"|'[^']*')\s*(?:,|$)`)
	inlineComment = regexp.MustCompile(`\s#`)
)

// doubtAbout names what Java takes as it stands, and a person probably did not mean. It is empty if there is nothing.
func doubtAbout(line javaprops.Line, user User) string {
	switch {
	case quotedValue.MatchString(line.Value):
		return "the quotes are part of the value"
	case inlineComment.MatchString(line.Value):
		return "the text after # is part of the value; a comment needs a line of its own"
	case strings.ContainsFunc(line.Key+line.Value, func(r rune) bool { return r != '\t' && !unicode.IsPrint(r) }):
		return "it has an invisible character, such as a no-break space"
	case canonical(string(user.Password)) != string(user.Password):
		return "the password has an accent as a character of its own, which a keyboard does not type"
	}
	return ""
}

var errProse = errors.New(`the line reads like a note: start it with #, or if it is a user, put a comma after the password and no space in a group`)

func hasSpace(text string) bool { return strings.ContainsFunc(text, unicode.IsSpace) }
