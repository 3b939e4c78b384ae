package main

import _ "github.com/petrel/petrel/jms/amqp" // so that the client commands take amqp:// URLs
