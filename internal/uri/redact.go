package uri

import "regexp"

const hidden = "xxxxx"

const secretWords = `pass|pasw|pwd|secret|token`

var (
	secretName = regexp.MustCompile(`(?i)` + secretWords)
	// A value runs on through any "&" that does not start another option.
	secretOption = regexp.MustCompile(`(?is)((?:` + secretWords + `)[\w.]*=).*?(&[\w.;]+=|$)`)
	// Text that does not parse has no reliable end of password but the last "@".
	login = regexp.MustCompile(`(?s)^((?:.*?://)?[^:/@]*):[^@]*(?:@[^@]*)*@`)
)

func isSecret(optionName string) bool { return secretName.MatchString(optionName) }

// Redact hides whatever might be a password in text that was meant as a URI.
// It is for text that may not parse, and so errs towards hiding too much.
func Redact(text string) string {
	if u, err := parse(text, 0); err == nil {
		return u.String()
	}
	text = login.ReplaceAllString(text, "${1}:"+hidden+"@")
	for done := 0; ; {
		match := secretOption.FindStringSubmatchIndex(text[done:])
		if match == nil {
			return text
		}
		valueStart, valueEnd := done+match[3], done+match[4]
		text = text[:valueStart] + hidden + text[valueEnd:]
		done = valueStart + len(hidden)
	}
}
