// Package keystore reads keys and certificates from PEM, PKCS#12 and JKS
// files. It tells the format from the content, since the names that people
// give such files say little.
package keystore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

const maxFileSize = 16 << 20

// Files says where one side's key and trusted certificates are.
type Files struct {
	// KeyStore holds the certificate chain and, unless KeyFile does, the key.
	KeyStore         string
	KeyStorePassword string
	// KeyFile is a PEM key that is kept apart from its certificate.
	KeyFile string
	// KeyPassword and KeyAlias are for a JKS store whose key has a password of
	// its own, or that has several keys.
	KeyPassword, KeyAlias string

	TrustStore         string
	TrustStorePassword string
}

// Material is what Files hold. Each field is nil if no file was named for it.
type Material struct {
	Certificate *tls.Certificate
	Trusted     *x509.CertPool
}

// Load reads the files.
func (f Files) Load() (m Material, err error) {
	if f.KeyStore == "" && f.KeyFile != "" {
		return m, fmt.Errorf("the key %s is given without its certificate", f.KeyFile)
	}
	if f.KeyStore != "" {
		m.Certificate, err = f.loadCertificate()
		if err != nil {
			return m, fmt.Errorf("load the TLS key from %s: %w", f.KeyStore, err)
		}
	}
	if f.TrustStore != "" {
		m.Trusted, err = f.loadTrusted()
		if err != nil {
			return m, fmt.Errorf("load trusted certificates from %s: %w", f.TrustStore, err)
		}
	}
	return m, nil
}

type format int

const (
	formatPEM format = iota
	formatPKCS12
	formatJKS
)

func read(path string) ([]byte, format, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	switch {
	case err != nil:
		return nil, 0, err
	case len(data) > maxFileSize:
		return nil, 0, fmt.Errorf("the file is larger than %d MiB", maxFileSize>>20)
	case bytes.HasPrefix(data, []byte{0xFE, 0xED, 0xFE, 0xED}):
		return data, formatJKS, nil
	case bytes.HasPrefix(data, []byte{0xCE, 0xCE, 0xCE, 0xCE}):
		return nil, 0, errors.New("JCEKS is not read; convert it with keytool -importkeystore -deststoretype PKCS12")
	case bytes.Contains(data, []byte("-----BEGIN")):
		return tidyPEM(data), formatPEM, nil
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}), bytes.HasPrefix(data, []byte{0xFE, 0xFF}):
		return nil, 0, errors.New("the file is UTF-16; save it as UTF-8")
	case bytes.HasPrefix(data, []byte{0x30}):
		if certificate, err := x509.ParseCertificate(data); err == nil { // as keytool -exportcert writes
			return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}), formatPEM, nil
		}
		return data, formatPKCS12, nil
	}
	return nil, 0, errors.New("the file is not PEM, PKCS#12 or JKS")
}

// tidyPEM removes the byte-order marks and indentation that editors and
// pasting add, with which encoding/pem would skip a block in silence.
func tidyPEM(data []byte) []byte {
	lines := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' || r == '\uFEFF' })
	for i, line := range lines {
		lines[i] = strings.TrimSpace(line)
	}
	return []byte(strings.Join(lines, "\n") + "\n")
}

func (f Files) loadCertificate() (*tls.Certificate, error) {
	data, format, err := read(f.KeyStore)
	if err != nil {
		return nil, err
	}
	switch format {
	case formatPKCS12:
		key, first, others, err := pkcs12.DecodeChain(data, f.KeyStorePassword)
		if err != nil {
			return nil, err
		}
		return pair(key, append([]*x509.Certificate{first}, others...))
	case formatJKS:
		return f.certificateFromJKS(data)
	}
	key := data
	if f.KeyFile != "" {
		key, _, err = read(f.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("key file %s: %w", f.KeyFile, err)
		}
	}
	if bytes.Contains(key, []byte("ENCRYPTED")) {
		return nil, errors.New("an encrypted PEM key is not read; decrypt it with openssl pkey, or use PKCS#12")
	}
	certificate, err := tls.X509KeyPair(data, key)
	return &certificate, err
}

// pair puts the key's own certificate at the head of the chain.
func pair(key crypto.PrivateKey, chain []*x509.Certificate) (*tls.Certificate, error) {
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("a key of type %T cannot be used for TLS", key)
	}
	own := slices.IndexFunc(chain, func(c *x509.Certificate) bool {
		public, ok := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(signer.Public())
	})
	if own < 0 {
		return nil, errors.New("no certificate matches the key")
	}
	result := &tls.Certificate{PrivateKey: key, Leaf: chain[own], Certificate: [][]byte{chain[own].Raw}}
	for _, c := range slices.Delete(chain, own, own+1) {
		result.Certificate = append(result.Certificate, c.Raw)
	}
	return result, nil
}

func openJKS(data []byte, password string) (jks.KeyStore, error) {
	store := jks.New(jks.WithOrderedAliases())
	if err := store.Load(bytes.NewReader(data), []byte(password)); err != nil {
		return store, fmt.Errorf("the password is incorrect or the JKS file is damaged: %w", err)
	}
	return store, nil
}

func (f Files) certificateFromJKS(data []byte) (*tls.Certificate, error) {
	store, err := openJKS(data, f.KeyStorePassword)
	if err != nil {
		return nil, err
	}
	aliases := slices.DeleteFunc(store.Aliases(), func(alias string) bool { return !store.IsPrivateKeyEntry(alias) })
	alias := f.KeyAlias
	if alias == "" && len(aliases) == 1 {
		alias = aliases[0]
	}
	if !store.IsPrivateKeyEntry(alias) {
		return nil, fmt.Errorf("the store holds the keys %q; keyAlias must name one", aliases)
	}
	entry, err := store.GetPrivateKeyEntry(alias, []byte(cmp.Or(f.KeyPassword, f.KeyStorePassword)))
	if err != nil {
		return nil, fmt.Errorf("the password of key %q is incorrect: %w", alias, err)
	}
	key, err := x509.ParsePKCS8PrivateKey(entry.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("key %q is not RSA, EC or Ed25519: %w", alias, err)
	}
	var chain []byte
	for _, c := range entry.CertificateChain {
		chain = append(chain, c.Content...)
	}
	certificates, err := x509.ParseCertificates(chain)
	if err != nil {
		return nil, err
	}
	return pair(key, certificates)
}

func (f Files) loadTrusted() (*x509.CertPool, error) {
	data, format, err := read(f.TrustStore)
	if err != nil {
		return nil, err
	}
	var certificates []*x509.Certificate
	switch format {
	case formatPEM:
		certificates, err = trustedFromPEM(data)
	case formatPKCS12:
		certificates, err = trustedFromPKCS12(data, f.TrustStorePassword)
	case formatJKS:
		certificates, err = trustedFromJKS(data, f.TrustStorePassword)
	}
	if err != nil {
		return nil, err
	}
	if len(certificates) == 0 {
		return nil, errors.New("the file holds no certificate")
	}
	pool := x509.NewCertPool()
	for _, c := range certificates {
		pool.AddCert(c)
	}
	return pool, nil
}

func trustedFromPEM(data []byte) ([]*x509.Certificate, error) {
	var all []byte
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			all = append(all, block.Bytes...)
		}
	}
	return x509.ParseCertificates(all)
}

// trustedFromPKCS12 also accepts a key store in a trust store's place, as Java does.
func trustedFromPKCS12(data []byte, password string) ([]*x509.Certificate, error) {
	if _, first, others, err := pkcs12.DecodeChain(data, password); err == nil {
		return append(others, first), nil
	}
	return pkcs12.DecodeTrustStore(data, password)
}

func trustedFromJKS(data []byte, password string) ([]*x509.Certificate, error) {
	store, err := openJKS(data, password)
	if err != nil {
		return nil, err
	}
	var all []byte
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			all = append(all, entry.Certificate.Content...)
		} else if chain, err := store.GetPrivateKeyEntryCertificateChain(alias); err == nil && len(chain) > 0 {
			all = append(all, chain[0].Content...)
		}
	}
	return x509.ParseCertificates(all)
}
