package main

// These let the client commands take STOMP and MQTT URLs.
import (
	_ "github.com/petrel/petrel/jms/mqtt"
	_ "github.com/petrel/petrel/jms/stomp"
)
