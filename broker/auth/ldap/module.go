package ldap

import (
	"errors"
	"fmt"
	"strings"

	"github.com/petrel/petrel/broker/auth"
)

// FromModule makes a directory from the options of ActiveMQ's LDAPLoginModule.
func FromModule(module auth.Module) (auth.Directory, error) {
	options := module.Options
	problems := []error{module.RefuseMisspelt(
		"connectionURL", "connectionUsername", "connectionPassword", "connectionProtocol", "authentication",
		"userBase", "userSearchMatching", "userSearchSubtree", "userRoleName",
		"roleBase", "roleName", "roleSearchMatching", "roleSearchSubtree", "expandRoles", "expandRolesMatching",
		// These have no effect here, and neither has any other that ActiveMQ would pass over.
		"connectionPool", "connectionTimeout", "authenticateUser", "encryptionPassword", "reload")}
	flag := func(name string) bool {
		value := strings.ToLower(options[name])
		if value != "" && value != "true" && value != "false" {
			problems = append(problems, fmt.Errorf("%s must be true or false", name))
		}
		return value == "true"
	}
	need := func(names ...string) {
		for _, name := range names {
			if options[name] == "" {
				problems = append(problems, fmt.Errorf("%s is missing", name))
			}
		}
	}
	config := Config{
		URLs: strings.Fields(options["connectionURL"]), Trusted: module.Trusted,
		Users:              Search{options["userBase"], options["userSearchMatching"], flag("userSearchSubtree")},
		Groups:             Search{options["roleBase"], options["roleSearchMatching"], flag("roleSearchSubtree")},
		UserGroupAttribute: options["userRoleName"], GroupAttribute: options["roleName"],
	}
	need("connectionURL", "userSearchMatching")
	if config.GroupAttribute != "" {
		need("roleSearchMatching")
	}
	if flag("expandRoles") {
		need("roleName", "expandRolesMatching")
		config.ParentFilter = options["expandRolesMatching"]
	}
	switch method := options["authentication"]; strings.ToLower(method) {
	case "simple", "":
		need("connectionUsername", "connectionPassword")
		config.BindDN, config.BindPassword = options["connectionUsername"], auth.Secret(options["connectionPassword"])
	case "none":
	default:
		problems = append(problems, fmt.Errorf("authentication must be simple or none, not %q", method))
	}
	if strings.EqualFold(options["connectionProtocol"], "ssl") {
		for i, url := range config.URLs {
			config.URLs[i] = strings.Replace(url, "ldap://", "ldaps://", 1)
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	directory, err := New(config)
	if err != nil {
		return nil, err
	}
	return directory, nil
}
