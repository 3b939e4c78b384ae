package javaprops

import (
	"errors"
	"strconv"
	"strings"
)

var errObfuscation = errors.New("the OBF: password is damaged")

// Deobfuscate undoes Jetty's "OBF:", which writes each byte as four digits in base 36.
func Deobfuscate(password string) (string, error) {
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
		rest = digits[4:]
		if wide {
			plain = append(plain, byte(n>>8))
		} else {
			plain = append(plain, byte((n/256+n%256-254)/2))
		}
	}
	return string(plain), nil
}
