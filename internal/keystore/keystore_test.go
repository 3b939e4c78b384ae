package keystore_test

import (
	"crypto/x509"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/petrel/petrel/internal/keystore"
	"github.com/petrel/petrel/internal/keystore/keystoretest"
)

const password = keystoretest.Password

func text(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestEveryFormatGivesTheSameIdentity(t *testing.T) {
	id := keystoretest.New(t, "harbour")
	pasted := file(t, strings.ReplaceAll("\uFEFF"+text(t, id.KeyPEM)+"\n# comment\n\uFEFF"+text(t, id.CertPEM), "\n", " \r\n  "))
	for name, files := range map[string]keystore.Files{
		"PEM":               {KeyStore: id.CertPEM, KeyFile: id.KeyPEM, TrustStore: id.CertPEM},
		"one pasted PEM":    {KeyStore: pasted, TrustStore: pasted},
		"PKCS#12":           {KeyStore: id.PKCS12, TrustStore: id.TrustPKCS12},
		"JKS":               {KeyStore: id.JKS, TrustStore: id.TrustJKS},
		"key store trusted": {KeyStore: id.JKS, TrustStore: id.PKCS12},
		"JKS key trusted":   {KeyStore: id.PKCS12, TrustStore: id.JKS},
	} {
		files.KeyStorePassword, files.TrustStorePassword = password, password
		material, err := files.Load()
		require.NoError(t, err, name)
		assert.Equal(t, "harbour", material.Certificate.Leaf.Subject.CommonName, name)
		_, err = material.Certificate.Leaf.Verify(x509.VerifyOptions{Roots: material.Trusted})
		assert.NoError(t, err, name)
	}
}

func TestUnusableFilesNameTheCause(t *testing.T) {
	id, other := keystoretest.New(t, "a"), keystoretest.New(t, "b")
	for want, files := range map[string]keystore.Files{
		"decryption password incorrect": {KeyStore: id.PKCS12, KeyStorePassword: "hunter2"},
		"password is incorrect":         {KeyStore: id.JKS, KeyStorePassword: "hunter2"},
		`password of key "a"`:           {KeyStore: id.JKS, KeyStorePassword: password, KeyPassword: "hunter2"},
		`holds the keys ["a"]`:          {KeyStore: id.JKS, KeyStorePassword: password, KeyAlias: "z"},
		"does not match":                {KeyStore: id.CertPEM, KeyFile: other.KeyPEM},
		"without its certificate":       {KeyFile: id.KeyPEM},
		"encrypted PEM":                 {KeyStore: id.CertPEM, KeyFile: file(t, "-----BEGIN ENCRYPTED PRIVATE KEY-----")},
		"not PEM, PKCS#12 or JKS":       {TrustStore: file(t, "")},
		"UTF-16":                        {TrustStore: file(t, "\xff\xfe-\x00")},
		"holds no certificate":          {TrustStore: id.KeyPEM},
	} {
		_, err := files.Load()
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestReloadWaitsForAMatchingPair(t *testing.T) {
	old, renewed := keystoretest.New(t, "old"), keystoretest.New(t, "renewed")
	reloader, err := keystore.NewReloader(keystore.Files{KeyStore: old.CertPEM, KeyFile: old.KeyPEM}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	require.NoError(t, os.Rename(renewed.CertPEM, old.CertPEM))
	assert.Equal(t, "old", reloader.Current().Certificate.Leaf.Subject.CommonName)
	require.NoError(t, os.Rename(renewed.KeyPEM, old.KeyPEM))
	assert.Equal(t, "renewed", reloader.Current().Certificate.Leaf.Subject.CommonName)
}
