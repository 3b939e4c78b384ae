package config

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/petrel/petrel/broker/auth"
	"github.com/petrel/petrel/internal/keystore"
)

// readDirectory adds a login module that asks a server. Tokens come first, since checking
// one needs no server as a rule, and so does not wait for a directory that is down.
func (l *loader) readDirectory(config *auth.Config, module loginModule, open func(auth.Module) (auth.Directory, error), first bool) error {
	if open == nil {
		return fmt.Errorf("%s is not linked into this program; config.Options has a field for it", module.class)
	}
	options := map[string]string{}
	for name, raw := range module.options {
		value, err := l.values.expandSecret(raw)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		options[name] = value
	}
	if password := options["connectionPassword"]; isEncrypted(password) {
		jasypt := l.standardEncryptor()
		jasypt.password = cmp.Or(options["encryptionPassword"], jasypt.password)
		jasypt.algorithm = cmp.Or(options["encryptionAlgorithm"], jasypt.algorithm)
		plain, err := jasypt.decrypt(password)
		if err != nil {
			return fmt.Errorf("connectionPassword: %w", err)
		}
		options["connectionPassword"] = plain
	}
	system := l.readTLS(nil)
	trust, err := keystore.Files{TrustStore: system.TrustStore, TrustStorePassword: system.TrustStorePassword}.Load()
	if err != nil {
		return err
	}
	directory, err := open(auth.Module{Options: options, Trusted: trust.Trusted})
	if err != nil {
		return err
	}
	place := len(config.Directories)
	if first {
		place = 0
	}
	config.Directories = slices.Insert(config.Directories, place, directory)
	return nil
}
