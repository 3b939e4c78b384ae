package template

import "github.com/petrel/petrel/jms"

// Encode returns v as a message by the template's codec, for a framework that
// sends it later. A *jms.Message is returned as it is.
func (t *Template) Encode(v any) (*jms.Message, error) {
	if m, ok := v.(*jms.Message); ok && m != nil {
		return m, nil
	}
	return t.codec.Encode(v)
}

// PerFactory applies the option that choose makes for the template's factory.
// It is for an option that many templates share, such as an interceptor.
func PerFactory(choose func(*jms.ConnectionFactory) Option) Option {
	return func(s *settings) { choose(s.factory)(s) }
}
