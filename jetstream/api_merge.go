package jetstream

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
)

// mergeUnknownFields returns config for an update, with those settings at
// infoEndpoint that its type has no field for. An update replaces the whole
// configuration, and would otherwise clear what a newer server or client set.
// If the user may not call infoEndpoint, the result has only config's fields.
func (js *client) mergeUnknownFields[C any](ctx context.Context, infoEndpoint string, config C) (map[string]any, error) {
	encoded, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	var updated jsonObject
	if err := json.Unmarshal(encoded, &updated); err != nil {
		return nil, err
	}
	current, err := js.callOptionalAPI[struct {
		Config jsonObject `json:"config"`
	}](ctx, infoEndpoint)
	if err != nil && !errors.Is(err, ErrConsumerNotFound) {
		return nil, err
	}
	if current != nil {
		copyUnknownFields(map[string]any(updated), map[string]any(current.Config), reflect.TypeFor[C]())
	}
	return updated, nil
}

// jsonObject decodes numbers as json.Number, so that 64-bit values stay exact.
type jsonObject map[string]any

func (o *jsonObject) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode((*map[string]any)(o))
}

// copyUnknownFields adds to updated, at every depth, the members of current that
// t has no field for. Both are decoded JSON for a value of type t.
func copyUnknownFields(updated, current any, t reflect.Type) {
	switch t.Kind() {
	case reflect.Pointer:
		copyUnknownFields(updated, current, t.Elem())
	case reflect.Slice:
		updatedElements, _ := updated.([]any)
		currentElements, _ := current.([]any)
		for _, element := range updatedElements {
			copyUnknownFields(element, findCounterpart(element, currentElements), t.Elem())
		}
	case reflect.Struct:
		updatedMembers, isObject := updated.(map[string]any)
		currentMembers, _ := current.(map[string]any)
		if !isObject {
			return
		}
		fieldTypes := make(map[string]reflect.Type)
		for field := range t.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			fieldTypes[name] = field.Type
		}
		for name, value := range currentMembers {
			if fieldType, isKnown := fieldTypes[name]; isKnown {
				copyUnknownFields(updatedMembers[name], value, fieldType)
			} else {
				updatedMembers[name] = value
			}
		}
	}
}

// findCounterpart returns the candidate that element updates, or nil. It has the
// same values for the members that identify a source or a subject transform. Of
// several sources with one name, the filter decides.
func findCounterpart(element any, candidates []any) any {
	members, isObject := element.(map[string]any)
	if !isObject {
		return nil
	}
	filterBy := func(names ...string) {
		candidates = slices.DeleteFunc(slices.Clone(candidates), func(candidate any) bool {
			other, _ := candidate.(map[string]any)
			return slices.ContainsFunc(names, func(name string) bool { return !reflect.DeepEqual(members[name], other[name]) })
		})
	}
	if filterBy("name", "src"); len(candidates) > 1 {
		filterBy("external", "filter_subject", "subject_transforms")
	}
	if len(candidates) != 1 {
		return nil
	}
	return candidates[0]
}
