package keystore

import (
	"crypto/tls"
	"crypto/x509"
	"time"
)

// Expiry returns when the first certificate in some chains expires, or zero if there is none.
func Expiry(chains []tls.Certificate) (first time.Time) {
	for _, chain := range chains {
		for _, der := range chain.Certificate {
			certificate, err := x509.ParseCertificate(der)
			if err == nil && (first.IsZero() || certificate.NotAfter.Before(first)) {
				first = certificate.NotAfter
			}
		}
	}
	return first
}
