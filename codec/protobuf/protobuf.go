// Package protobuf is the Protocol Buffers format for package codec. It stands
// apart so that only programs that use it link the protobuf runtime.
package protobuf

import (
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/petrel/petrel/codec"
)

// Format reads and writes generated messages. Give it to [codec.Write] or [codec.Read].
var Format = codec.Format{
	ContentType: "application/x-protobuf",
	Aliases:     []string{"application/protobuf", "application/vnd.google.protobuf"},
	Binary:      true,
	Marshal:     marshal,
	Unmarshal:   unmarshal,
}

func marshal(v any) ([]byte, error) {
	m, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a proto.Message", v)
	}
	return proto.Marshal(m)
}

func unmarshal(data []byte, into any) error {
	// A handler takes a *pb.Order, so into is usually a pointer to a nil pointer.
	target := reflect.Indirect(reflect.ValueOf(into))
	if target.Kind() == reflect.Pointer {
		target.Set(reflect.New(target.Type().Elem()))
		into = target.Interface()
	}
	m, ok := into.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a proto.Message", into)
	}
	return proto.Unmarshal(data, m)
}
