package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// One value may use this many placeholders and grow this long, so that
// properties that refer to each other cannot go on for ever.
const (
	maxPlaceholders = 200
	maxValueLength  = 1 << 20
)

// placeholders fills ${name} and ${name:default}.
type placeholders struct {
	given     map[string]string
	lookupEnv func(string) (string, bool)
	// preferred and fallback are from properties files, and come before and after the environment.
	preferred, fallback map[string]string
	// standard are the properties that ActiveMQ's start script sets.
	standard map[string]string
	decrypt  func(string) (string, error)
}

func newPlaceholders(conf string, options Options) *placeholders {
	p := &placeholders{
		given: map[string]string{}, lookupEnv: options.LookupEnv,
		preferred: map[string]string{}, fallback: map[string]string{}, standard: map[string]string{},
	}
	if options.DataDir != "" {
		p.given["activemq.data"] = options.DataDir
	}
	for name, value := range options.Properties {
		p.given[name] = value
	}
	home := conf
	if absolute, _ := filepath.Abs(conf); filepath.Base(absolute) == "conf" {
		home = filepath.Join(conf, "..")
	}
	p.standard["activemq.conf"], p.standard["activemq.home"] = conf, home
	p.standard["activemq.base"] = p.system("activemq.home")
	p.standard["activemq.data"] = filepath.Join(p.system("activemq.base"), "data")
	p.standard["user.dir"], p.standard["java.io.tmpdir"] = ".", os.TempDir()
	if dir, err := os.UserHomeDir(); err == nil {
		p.standard["user.home"] = dir
	}
	return p
}

var envSpelling = strings.NewReplacer(".", "_", "-", "_")

// lookup also finds depot.port as the variable DEPOT_PORT, as Spring does.
func (p *placeholders) lookup(name string) (string, bool) {
	for _, source := range []map[string]string{p.given, p.preferred} {
		if value, ok := source[name]; ok {
			return value, true
		}
	}
	for _, variable := range []string{name, strings.ToUpper(envSpelling.Replace(name))} {
		if value, ok := p.lookupEnv(variable); ok {
			return value, true
		}
	}
	if value, ok := p.fallback[name]; ok {
		return value, true
	}
	value, ok := p.standard[name]
	return value, ok
}

func (p *placeholders) system(name string) string {
	value, _ := p.lookup(name)
	return value
}

var (
	systemExpression = regexp.MustCompile(`#\{\s*system(?:Properties|Environment)\[\s*'([^']+)'\s*\]\s*\}`)
	templateMark     = regexp.MustCompile(`%[A-Za-z_][\w.-]*%|#\{[^}]*\}|\{\{[^}]*\}\}`)
	percentEscapes   = regexp.MustCompile(`^%[0-9A-Fa-f]{2}[^%]*%[0-9A-Fa-f]{2}`)
	onePlaceholder   = regexp.MustCompile(`^\$\{([\w.-]+)\}$`)
)

func (p *placeholders) expand(raw string) (string, error) {
	raw = systemExpression.ReplaceAllString(raw, "$${$1}")
	for _, span := range templateMark.FindAllStringIndex(raw, -1) {
		if percentEscapes.MatchString(raw[span[0]:]) {
			continue
		}
		if strings.Contains(raw, "://") { // where it may be a piece of a password
			return "", errors.New("it holds a template's %name% or #{name}, which no script has filled in")
		}
		return "", fmt.Errorf("%s is a template's mark, which no script has filled in", raw[span[0]:span[1]])
	}
	return p.fill(raw, new(maxPlaceholders))
}

// expandSecret is expand with errors that show nothing of the value. A password
// may have any characters, so only the whole of it counts as a template's mark.
func (p *placeholders) expandSecret(raw string) (string, error) {
	raw = systemExpression.ReplaceAllString(raw, "$${$1}")
	if raw != "" && templateMark.FindString(raw) == raw {
		return "", errors.New("it is a template's %name% or #{name}, which no script has filled in")
	}
	value, err := p.fill(raw, new(maxPlaceholders))
	if missing, ok := errors.AsType[missingProperty](err); ok {
		if name := onePlaceholder.FindStringSubmatch(raw); name == nil || name[1] != string(missing) {
			return "", errors.New("it holds a ${placeholder} that has no value")
		}
	}
	return value, err
}

type missingProperty string

func (name missingProperty) Error() string {
	return fmt.Sprintf("${%s} has no value; set it in a properties file, in the environment, or with -D %[1]s=VALUE", string(name))
}

func (p *placeholders) fill(text string, budget *int) (string, error) {
	var filled strings.Builder
	for {
		before, inside, after, found := cutPlaceholder(text)
		filled.WriteString(before)
		if !found {
			return filled.String(), nil
		}
		*budget--
		if *budget < 0 || filled.Len() > maxValueLength {
			return "", errors.New("its placeholders refer to each other without end")
		}
		value, err := p.resolve(inside, budget)
		if err != nil {
			return "", err
		}
		filled.WriteString(value)
		text = after
	}
}

func (p *placeholders) resolve(inside string, budget *int) (string, error) {
	name, fallback, hasFallback := cutOutsideBraces(inside, ':')
	name, err := p.fill(strings.TrimSpace(name), budget)
	if err != nil {
		return "", err
	}
	value, ok := p.lookup(name)
	switch {
	case !ok && !hasFallback:
		return "", missingProperty(name)
	case !ok:
		value = fallback
	case isEncrypted(value) && p.decrypt == nil:
		return "", fmt.Errorf("${%s} is encrypted, and the file sets up no Jasypt encryptor", name)
	case isEncrypted(value):
		value, err = p.decrypt(value)
		if err != nil {
			return "", fmt.Errorf("${%s}: %w", name, err)
		}
		return value, nil
	}
	return p.fill(value, budget)
}

func cutPlaceholder(text string) (before, inside, after string, found bool) {
	before, rest, found := strings.Cut(text, "${")
	if inside, after, closed := cutOutsideBraces(rest, '}'); found && closed {
		return before, inside, after, true
	}
	return text, "", "", false
}

func cutOutsideBraces(text string, separator byte) (before, after string, found bool) {
	depth := 0
	for i := range len(text) {
		switch c := text[i]; {
		case c == separator && depth == 0:
			return text[:i], text[i+1:], true
		case c == '{':
			depth++
		case c == '}':
			depth--
		}
	}
	return text, "", false
}

var windowsDrive = regexp.MustCompile(`^/+([A-Za-z]:)`)

// filePath turns a path or a file: URL into a path.
func filePath(text string) string {
	if rest, isURL := strings.CutPrefix(text, "file:"); isURL {
		unescaped, _ := url.PathUnescape(rest) // empty if a % is only a %
		text = windowsDrive.ReplaceAllString(cmp.Or(unescaped, rest), "$1")
	}
	if text == "" {
		return ""
	}
	return filepath.Clean(text)
}

// find locates a resource as ActiveMQ does: as a file, or else on the class
// path, where the configuration directory is.
func (p *placeholders) find(name string) string {
	onClassPath := filepath.Join(p.system("activemq.conf"), name)
	for _, prefix := range []string{"classpath:", "classpath*:"} {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			return filepath.Join(p.system("activemq.conf"), rest)
		}
	}
	if path := filePath(name); path == "" || exists(path) || !exists(onClassPath) {
		return path
	}
	return onClassPath
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
