// Package keystoretest makes throw-away TLS identities for tests.
package keystoretest

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/stretchr/testify/require"
	"software.sslmate.com/src/go-pkcs12"
)

// Password opens every PKCS#12 and JKS file of an Identity.
const Password = "throw-away"

// Identity is the paths of one self-signed certificate for 127.0.0.1, and of
// its key, in every format.
type Identity struct {
	CertPEM, KeyPEM       string
	PKCS12, JKS           string
	TrustPKCS12, TrustJKS string
}

// New writes an identity with the given common name to a temporary directory.
func New(t testing.TB, name string) Identity {
	t.Helper()
	must := func(data []byte, err error) []byte {
		require.NoError(t, err)
		return data
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certificate, err := x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))
	require.NoError(t, err)
	keyDER := must(x509.MarshalPKCS8PrivateKey(key))

	entry := jks.Certificate{Type: "X.509", Content: certificate.Raw}
	keys, trusted := jks.New(), jks.New()
	require.NoError(t, keys.SetPrivateKeyEntry(name,
		jks.PrivateKeyEntry{PrivateKey: keyDER, CertificateChain: []jks.Certificate{entry}}, []byte(Password)))
	require.NoError(t, trusted.SetTrustedCertificateEntry(name, jks.TrustedCertificateEntry{Certificate: entry}))
	encode := func(store jks.KeyStore) []byte {
		var file bytes.Buffer
		require.NoError(t, store.Store(&file, []byte(Password)))
		return file.Bytes()
	}

	dir := t.TempDir()
	write := func(file string, data []byte) string {
		path := filepath.Join(dir, file)
		require.NoError(t, os.WriteFile(path, data, 0o600))
		return path
	}
	return Identity{
		CertPEM:     write("cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})),
		KeyPEM:      write("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
		PKCS12:      write("keys.p12", must(pkcs12.Modern.Encode(key, certificate, nil, Password))),
		TrustPKCS12: write("trust.p12", must(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{certificate}, Password))),
		JKS:         write("keys.ks", encode(keys)),
		TrustJKS:    write("trust.ts", encode(trusted)),
	}
}
