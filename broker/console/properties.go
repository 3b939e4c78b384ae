package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/petrel/petrel/broker"
	"github.com/petrel/petrel/internal/wire/primitive"
)

// propertyValue reads a property of a send. A bare whole number is an int if it
// fits one, which Java also reads as a long. An object names its own type.
func propertyValue(value any) (any, error) {
	switch v := value.(type) {
	case string, bool:
		return v, nil
	case json.Number:
		n, err := v.Int64()
		if err != nil {
			return v.Float64()
		} else if n == int64(int32(n)) {
			return int32(n), nil
		}
		return n, nil
	case map[string]any:
		kind, _ := v["type"].(string)
		if text, ok := v["value"].(string); ok && len(v) == 2 {
			return parseProperty(kind, text)
		}
	}
	return nil, errors.New(`it must be a string, a number, a boolean, or like {"type": "long", "value": "7"}`)
}

func parseProperty(kind, text string) (value any, err error) {
	switch kind {
	case "string":
		value = text
	case "boolean":
		value, err = strconv.ParseBool(text)
	case "byte":
		value, err = parseInteger[int8](text, 8)
	case "short":
		value, err = parseInteger[int16](text, 16)
	case "int":
		value, err = parseInteger[int32](text, 32)
	case "long":
		value, err = parseInteger[int64](text, 64)
	case "float":
		var wide float64
		wide, err = strconv.ParseFloat(text, 32)
		value = float32(wide)
	case "double":
		value, err = strconv.ParseFloat(text, 64)
	default:
		return nil, fmt.Errorf("the type must be string, boolean, byte, short, int, long, float or double, not %q", kind)
	}
	if err != nil {
		return nil, fmt.Errorf("%q is not a value of the type %s", text, kind)
	}
	return value, nil
}

func parseInteger[T int8 | int16 | int32 | int64](text string, bits int) (T, error) {
	n, err := strconv.ParseInt(text, 10, bits)
	return T(n), err
}

func propertiesOf(m *broker.Message) (values, types map[string]string) {
	values, types = map[string]string{}, map[string]string{}
	// The broker accepts no message whose properties do not decode.
	_ = primitive.EachAsText(m.Properties, func(name, value []byte) { values[string(name)] = string(value) })
	decoded, _ := primitive.DecodeMap(m.Properties)
	for name, value := range decoded {
		types[name] = typeName(value)
	}
	return values, types
}

func typeName(value any) string {
	switch value.(type) {
	case nil:
		return "null"
	case string:
		return "string"
	case bool:
		return "boolean"
	case int8:
		return "byte"
	case int16:
		return "short"
	case int32:
		return "int"
	case int64:
		return "long"
	case float32:
		return "float"
	case float64:
		return "double"
	case []byte:
		return "bytes"
	case []any:
		return "list"
	case map[string]any:
		return "map"
	}
	return "char"
}
