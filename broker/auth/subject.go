package auth

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// attributeNames are the words that Java's keytool prints.
var attributeNames = map[string]string{
	"2.5.4.3": "CN", "2.5.4.4": "SURNAME", "2.5.4.5": "SERIALNUMBER", "2.5.4.6": "C", "2.5.4.7": "L",
	"2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU", "2.5.4.12": "T",
	"2.5.4.42": "GIVENNAME", "2.5.4.43": "INITIALS", "2.5.4.44": "GENERATION", "2.5.4.46": "DNQ",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC", "1.2.840.113549.1.9.1": "EMAILADDRESS",
}

// subjectOf writes a certificate's subject as Java does, since that is the text
// for which ActiveMQ's users have written their patterns.
func subjectOf(certificate *x509.Certificate) string {
	var sequence pkix.RDNSequence
	if _, err := asn1.Unmarshal(certificate.RawSubject, &sequence); err != nil {
		return ""
	}
	var names []string
	for _, set := range slices.Backward(sequence) {
		var members []string
		for _, member := range set {
			id := member.Type.String()
			members = append(members, attribute(cmp.Or(attributeNames[id], "OID."+id), fmt.Sprint(member.Value)))
		}
		names = append(names, strings.Join(members, " + "))
	}
	return strings.Join(names, ", ")
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// attribute quotes a value that could otherwise pass for several attributes.
func attribute(name, value string) string {
	if strings.ContainsAny(value, ",+=\n<>#;\\\"") || value != strings.TrimSpace(value) {
		value = `"` + escaper.Replace(value) + `"`
	}
	return name + "=" + value
}

// normalSubject rewrites a typed distinguished name as subjectOf would have it.
func normalSubject(text string) (string, error) {
	var normal, field strings.Builder
	var name string
	var quoted, escaped bool
	for _, r := range text + "," {
		switch {
		case escaped:
			field.WriteRune(r)
			escaped = false
		case r == '\\':
			escaped = true
		case r == '"':
			quoted = !quoted
		case r == '=' && name == "":
			name = strings.ToUpper(strings.TrimSpace(field.String()))
			field.Reset()
		case quoted || r != ',' && r != '+':
			field.WriteRune(r)
		case name == "":
			return "", errSubject
		default:
			normal.WriteString(attribute(name, strings.TrimSpace(field.String())))
			normal.WriteString(map[rune]string{',': ", ", '+': " + "}[r])
			name = ""
			field.Reset()
		}
	}
	if name != "" || field.Len() > 0 {
		return "", errSubject
	}
	return strings.TrimSuffix(normal.String(), ", "), nil
}

var errSubject = errors.New(`the subject is not a distinguished name such as "CN=till, O=Shop"`)
