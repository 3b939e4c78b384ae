package jolokia

import "sync"

// Index finds beans by the values of some keys, so that a bulk that names each of
// n beans costs n lookups and not n scans. It lists and indexes only when it must.
type Index struct {
	all   func() []Bean
	keys  []string
	byKey []func() map[string][]Bean
}

// NewIndex takes the most selective key first.
func NewIndex(list func() []Bean, keys ...string) Index {
	index := Index{all: sync.OnceValue(list), keys: keys}
	for _, key := range keys {
		index.byKey = append(index.byKey, sync.OnceValue(func() map[string][]Bean {
			byValue := map[string][]Bean{}
			for _, bean := range index.all() {
				value, _ := bean.Name.Value(key)
				byValue[value] = append(byValue[value], bean)
			}
			return byValue
		}))
	}
	return index
}

// Candidates returns at least the beans that match a name or a pattern.
func (x Index) Candidates(pattern Name) []Bean {
	for i, key := range x.keys {
		if value, exact := pattern.Value(key); exact {
			return x.byKey[i]()[value]
		}
	}
	return x.all()
}
