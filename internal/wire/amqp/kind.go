package amqp

import "fmt"

// Kind is the descriptor of one of the specification's own described types.
type Kind uint8

// The described types.
const (
	KindOpen                  Kind = 0x10
	KindBegin                 Kind = 0x11
	KindAttach                Kind = 0x12
	KindFlow                  Kind = 0x13
	KindTransfer              Kind = 0x14
	KindDisposition           Kind = 0x15
	KindDetach                Kind = 0x16
	KindEnd                   Kind = 0x17
	KindClose                 Kind = 0x18
	KindError                 Kind = 0x1d
	KindReceived              Kind = 0x23
	KindAccepted              Kind = 0x24
	KindRejected              Kind = 0x25
	KindReleased              Kind = 0x26
	KindModified              Kind = 0x27
	KindSource                Kind = 0x28
	KindTarget                Kind = 0x29
	KindCoordinator           Kind = 0x30
	KindDeclare               Kind = 0x31
	KindDischarge             Kind = 0x32
	KindDeclared              Kind = 0x33
	KindTransactionalState    Kind = 0x34
	KindSASLMechanisms        Kind = 0x40
	KindSASLInit              Kind = 0x41
	KindSASLChallenge         Kind = 0x42
	KindSASLResponse          Kind = 0x43
	KindSASLOutcome           Kind = 0x44
	KindHeader                Kind = 0x70
	KindDeliveryAnnotations   Kind = 0x71
	KindMessageAnnotations    Kind = 0x72
	KindProperties            Kind = 0x73
	KindApplicationProperties Kind = 0x74
	KindData                  Kind = 0x75
	KindSequence              Kind = 0x76
	KindValue                 Kind = 0x77
	KindFooter                Kind = 0x78
)

// kindNames holds the symbolic descriptors, which a peer may send instead.
var kindNames = [256]string{
	KindOpen:                  "amqp:open:list",
	KindBegin:                 "amqp:begin:list",
	KindAttach:                "amqp:attach:list",
	KindFlow:                  "amqp:flow:list",
	KindTransfer:              "amqp:transfer:list",
	KindDisposition:           "amqp:disposition:list",
	KindDetach:                "amqp:detach:list",
	KindEnd:                   "amqp:end:list",
	KindClose:                 "amqp:close:list",
	KindError:                 "amqp:error:list",
	KindReceived:              "amqp:received:list",
	KindAccepted:              "amqp:accepted:list",
	KindRejected:              "amqp:rejected:list",
	KindReleased:              "amqp:released:list",
	KindModified:              "amqp:modified:list",
	KindSource:                "amqp:source:list",
	KindTarget:                "amqp:target:list",
	KindCoordinator:           "amqp:coordinator:list",
	KindDeclare:               "amqp:declare:list",
	KindDischarge:             "amqp:discharge:list",
	KindDeclared:              "amqp:declared:list",
	KindTransactionalState:    "amqp:transactional-state:list",
	KindSASLMechanisms:        "amqp:sasl-mechanisms:list",
	KindSASLInit:              "amqp:sasl-init:list",
	KindSASLChallenge:         "amqp:sasl-challenge:list",
	KindSASLResponse:          "amqp:sasl-response:list",
	KindSASLOutcome:           "amqp:sasl-outcome:list",
	KindHeader:                "amqp:header:list",
	KindDeliveryAnnotations:   "amqp:delivery-annotations:map",
	KindMessageAnnotations:    "amqp:message-annotations:map",
	KindProperties:            "amqp:properties:list",
	KindApplicationProperties: "amqp:application-properties:map",
	KindData:                  "amqp:data:binary",
	KindSequence:              "amqp:amqp-sequence:list",
	KindValue:                 "amqp:amqp-value:*",
	KindFooter:                "amqp:footer:map",
}

// String returns the symbolic descriptor.
func (k Kind) String() string {
	if name := kindNames[k]; name != "" {
		return name
	}
	return fmt.Sprintf("descriptor %#x", uint8(k))
}

// Kind takes apart a value of one of the specification's described types.
func (v Value) Kind() (Kind, Value, error) {
	descriptor, value, ok := v.Described()
	if !ok {
		return 0, nil, malformed("expected a described value")
	}
	if code, ok := descriptor.unsigned(); ok {
		if code >= uint64(len(kindNames)) || kindNames[code] == "" {
			return 0, nil, malformed("unknown descriptor %#x", code)
		}
		return Kind(code), value, nil
	}
	name, _ := descriptor.Text()
	for kind := range kindNames {
		if len(name) > 0 && kindNames[kind] == string(name) {
			return Kind(kind), value, nil
		}
	}
	return 0, nil, malformed("unknown descriptor %.64q", name)
}

// AppendDescriptor starts a described value. The value itself comes next.
func AppendDescriptor(b []byte, kind Kind) []byte {
	return append(b, codeDescribed, codeSmallUlong, byte(kind))
}

func unexpected(kind Kind, want string) error {
	return malformed("expected %s, found %s", want, kind)
}
