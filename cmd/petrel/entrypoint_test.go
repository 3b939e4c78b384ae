package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheImageRefusesToRunWithoutAWholeLogin(t *testing.T) {
	for variables, want := range map[string]string{
		"":                             "set PETREL_ALLOW_ANONYMOUS=true",
		"PETREL_ALLOW_ANONYMOUS=false": "set PETREL_ALLOW_ANONYMOUS=true",
		"PETREL_ALLOW_ANONYMOUS=sure":  "must be true or false",
		"ACTIVEMQ_CONNECTION_USER=app": "set both ACTIVEMQ_CONNECTION_USER and ACTIVEMQ_CONNECTION_PASSWORD",
		"ACTIVEMQ_WEB_USER=ops ACTIVEMQ_WEB_PASSWORD=sample":             "the broker has no users",
		"PETREL_ALLOW_ANONYMOUS=true ACTIVEMQ_WEB_ADMIN_PASSWORD=sample": "set both ACTIVEMQ_WEB_ADMIN_NAME",
	} {
		t.Run(variables, func(t *testing.T) {
			t.Setenv("PETREL_HOST", "127.0.0.1")
			for variable := range strings.FieldsSeq(variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			got := petrel(t, "", "entrypoint", "--data", t.TempDir())
			require.Equal(t, exitUsage, got.code)
			require.Contains(t, got.err, want)
		})
	}
}

func TestTheImageHasActiveMQsPorts(t *testing.T) {
	var c entrypointCommand
	c.fillInDefaults()
	require.Equal(t, []string{"tcp://0.0.0.0:61616", "amqp://0.0.0.0:5672", "stomp://0.0.0.0:61613", "mqtt://0.0.0.0:1883", "ws://0.0.0.0:61614"}, c.Listen)
	require.Equal(t, "0.0.0.0:8161", c.Console)

	t.Setenv("PETREL_HOST", "::1")
	c = entrypointCommand{}
	c.Config = "activemq.xml"
	c.fillInDefaults()
	require.Nil(t, c.Listen, "the file has the ports")
	require.Equal(t, "[::1]:8161", c.Console)
}
