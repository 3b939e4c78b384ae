package config

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/broker/internal/javaprops"
)

// loginModule is one entry of a domain in login.config.
type loginModule struct {
	place
	class, flag string
	options     map[string]string
}

// readJAAS adds the users of a domain in login.config.
func (l *loader) readJAAS(config *auth.Config, domain string) error {
	path := l.values.find(strings.TrimPrefix(l.values.system("java.security.auth.login.config"), "="))
	path = cmp.Or(path, filepath.Join(l.values.system("activemq.conf"), "login.config"))
	l.track(path)
	text, err := javaprops.ReadText(path)
	if err != nil {
		return err
	}
	domains, err := parseLoginConfig(path, javaprops.UnixLines(text))
	if err != nil {
		return err
	}
	modules := domains[domain]
	if modules == nil {
		return fmt.Errorf("%s has no domain %q; it has %q", path, domain, slices.Sorted(maps.Keys(domains)))
	}
	for i, module := range modules {
		// Any module's users are let in, which is right unless another module must agree too.
		mustAgree := module.flag == "required" || module.flag == "requisite"
		if mustAgree && (i < len(modules)-1 || slices.ContainsFunc(modules[:i], func(m loginModule) bool { return m.flag != "sufficient" })) {
			return fmt.Errorf("%s:%d: a %s module beside others is not supported; make each sufficient", path, module.line, module.flag)
		}
		if err := l.readModule(config, module); err != nil {
			return fmt.Errorf("%s:%d: %w", path, module.line, err)
		}
	}
	return nil
}

func (l *loader) readModule(config *auth.Config, module loginModule) (err error) {
	const prefix = "org.apache.activemq.jaas."
	option := func(name, fallback string) string {
		value, problem := l.values.expand(cmp.Or(module.options[name], fallback))
		err = cmp.Or(err, problem)
		return value
	}
	file := func(name, fallback string) string {
		path := filePath(option(prefix+name, fallback))
		if filepath.IsAbs(path) || strings.HasPrefix(module.options[prefix+name], "${") {
			return path
		}
		return filepath.Join(cmp.Or(option("baseDir", ""), filepath.Dir(module.file)), path)
	}
	switch strings.TrimPrefix(module.class, prefix) {
	case "PropertiesLoginModule":
		files := auth.PropertiesFiles(file("properties.user", "user"), file("properties.group", "group"))
		if strings.EqualFold(option("decrypt", ""), "true") {
			jasypt := l.standardEncryptor()
			jasypt.algorithm = option("algorithm", jasypt.algorithm)
			files = decrypting(files, jasypt)
		}
		config.Files = append(config.Files, files)
	case "TextFileCertificateLoginModule":
		config.Files = append(config.Files, auth.CertificateFiles(file("textfiledn.user", "user"), file("textfiledn.group", "group")))
	case "GuestLoginModule":
		config.Anonymous = &auth.User{Name: option(prefix+"guest.user", "guest"), Groups: []string{option(prefix+"guest.group", "guests")}}
	case "LDAPLoginModule", "EncryptableLDAPLoginModule":
		return l.readDirectory(config, module, l.options.LDAP, false)
	case "OAuth2LoginModule", "org.apache.activemq.oauth2.OAuth2LoginModule":
		return l.readDirectory(config, module, l.options.OAuth2, true)
	default:
		return fmt.Errorf("%s is not supported; users come from ActiveMQ's Properties, TextFileCertificate, Guest, LDAP or OAuth2 login modules", module.class)
	}
	return err
}

func decrypting(file auth.File, jasypt *encryptor) auth.File {
	return auth.File{Paths: file.Paths, Read: func(log *slog.Logger) ([]auth.User, error) {
		users, err := file.Read(log)
		for i, user := range users {
			if isEncrypted(string(user.Password)) {
				plain, err := jasypt.decrypt(string(user.Password))
				if err != nil {
					return nil, fmt.Errorf("the password of %q: %w", user.Name, err)
				}
				users[i].Password = auth.Secret(plain)
			}
		}
		return users, err
	}}
}

var loginToken = regexp.MustCompile(`(?s)/\*.*?\*/|//[^\n]*|#[^\n]*|"(?:[^"\\]|\\.)*"|[{};=]|[^\s{};="]+|"`)

// parseLoginConfig reads domains of the form: name { class flag option=value ...; ... };
// Its errors quote nothing, since an option may be a password.
func parseLoginConfig(path, text string) (map[string][]loginModule, error) {
	domains := map[string][]loginModule{}
	var domain string
	var words []string
	at, start, counted := place{path, 1}, place{}, 0
	malformed := func() error {
		return fmt.Errorf("%s:%d: expected the form: domain { module.Class required option=\"value\"; };", path, at.line)
	}
	for _, span := range loginToken.FindAllStringIndex(text, -1) {
		at.line += strings.Count(text[counted:span[0]], "\n")
		counted = span[0]
		switch token := text[span[0]:span[1]]; {
		case strings.HasPrefix(token, "/*"), strings.HasPrefix(token, "//"), token[0] == '#':
		case token == "{" && domain == "" && len(words) == 1:
			domain, words = words[0], nil
		case token == "}" && domain != "" && words == nil:
			domain = ""
		case token == ";" && words == nil:
		case token == ";" && domain != "":
			module, ok := newLoginModule(start, words)
			if !ok {
				return nil, malformed()
			}
			domains[domain], words = append(domains[domain], module), nil
		case strings.Contains(`{};"`, token):
			return nil, malformed()
		default:
			if words == nil {
				start = at
			}
			words = append(words, unquote(token))
		}
	}
	if domain != "" || words != nil {
		return nil, malformed()
	}
	return domains, nil
}

var loginEscapes = strings.NewReplacer(`\\`, `\`, `\"`, `"`)

func unquote(token string) string {
	if token[0] == '"' {
		token = token[1 : len(token)-1]
	}
	return loginEscapes.Replace(token)
}

func newLoginModule(at place, words []string) (loginModule, bool) {
	if len(words)%3 != 2 {
		return loginModule{}, false
	}
	module := loginModule{at, words[0], strings.ToLower(words[1]), map[string]string{}}
	for option := words[2:]; len(option) > 0; option = option[3:] {
		module.options[option[0]] = option[2]
		if option[1] != "=" {
			return module, false
		}
	}
	switch module.flag {
	case "required", "requisite", "sufficient", "optional":
		return module, true
	}
	return module, false
}
