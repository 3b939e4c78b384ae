package config

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/des"
	"crypto/md5"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

const encryptionVariable = "ACTIVEMQ_ENCRYPTION_PASSWORD"

var errDecrypt = errors.New("it cannot be decrypted; the encryption password or the algorithm is wrong")

// encryptor undoes Jasypt's ENC(...), which `activemq encrypt` writes.
type encryptor struct {
	algorithm, password string
	// source names where the password should have come from.
	source     string
	iterations int
}

func isEncrypted(value string) bool {
	return strings.HasPrefix(value, "ENC(") && strings.HasSuffix(value, ")")
}

func (l *loader) standardEncryptor() *encryptor {
	password, _ := l.options.LookupEnv(encryptionVariable)
	return &encryptor{"PBEWithMD5AndDES", password, encryptionVariable, 1000}
}

// read takes the settings of a StandardPBEStringEncryptor or of its config bean.
func (e *encryptor) read(n *node) {
	if n.closed {
		return
	}
	n.closed = true
	if config := n.object("config"); config != nil {
		e.read(config)
	}
	for _, name := range []string{"passwordEnvName", "passwordSysPropertyName"} {
		if source := n.text(name); source != "" {
			e.source, e.password = source, n.loader.values.system(source)
		}
	}
	e.password = cmp.Or(n.secret("password"), e.password)
	e.algorithm = cmp.Or(n.text("algorithm"), e.algorithm)
	e.iterations = int(n.number("keyObtentionIterations", int64(e.iterations), 1, 1_000_000))
	n.passRest(NotNeeded, "it follows from the algorithm")
}

func (e *encryptor) decrypt(value string) (string, error) {
	if e.password == "" {
		return "", fmt.Errorf("it is encrypted, and %s is not set", e.source)
	}
	sealed, err := base64.StdEncoding.DecodeString(value[len("ENC(") : len(value)-1])
	if err != nil {
		return "", errors.New("what is inside ENC() is not Base64")
	}
	block, iv, sealed, err := e.open(sealed)
	if err != nil {
		return "", err
	}
	if len(sealed)%block.BlockSize() != 0 {
		return "", errDecrypt
	}
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(sealed, sealed)
	padding := sealed[len(sealed)-1]
	plain, padded := bytes.CutSuffix(sealed, bytes.Repeat([]byte{padding}, int(padding)))
	if !padded || padding == 0 || !utf8.Valid(plain) {
		return "", errDecrypt
	}
	return string(plain), nil
}

// open derives the key from the salt that starts a value, by PKCS #5.
func (e *encryptor) open(sealed []byte) (block cipher.Block, iv, rest []byte, err error) {
	var key []byte
	switch algorithm := strings.ToUpper(e.algorithm); algorithm {
	case "PBEWITHMD5ANDDES":
		if len(sealed) < 2*des.BlockSize {
			return nil, nil, nil, errDecrypt
		}
		sum := md5.Sum(append([]byte(e.password), sealed[:des.BlockSize]...))
		for range e.iterations - 1 {
			sum = md5.Sum(sum[:])
		}
		block, err = des.NewCipher(sum[:des.BlockSize])
		return block, sum[des.BlockSize:], sealed[des.BlockSize:], err
	case "PBEWITHHMACSHA256ANDAES_256", "PBEWITHHMACSHA512ANDAES_256":
		if len(sealed) < 3*aes.BlockSize {
			return nil, nil, nil, errDecrypt
		}
		hash := sha256.New
		if strings.Contains(algorithm, "512") {
			hash = sha512.New
		}
		key, err = pbkdf2.Key(hash, e.password, sealed[:aes.BlockSize], e.iterations, 32)
		if err == nil {
			block, err = aes.NewCipher(key)
		}
		return block, sealed[aes.BlockSize : 2*aes.BlockSize], sealed[2*aes.BlockSize:], err
	}
	return nil, nil, nil, fmt.Errorf("the algorithm %q is not PBEWithMD5AndDES, PBEWithHmacSHA256AndAES_256 or PBEWithHmacSHA512AndAES_256", e.algorithm)
}
