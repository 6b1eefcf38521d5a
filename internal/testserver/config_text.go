package testserver

import (
	"reflect"
	"slices"
	"sync"

	"github.com/nats-io/nats-server/v2/conf"
	"github.com/nats-io/nats-server/v2/server"
)

// appliedText records the calls of [ApplyConfigText] on one server.Options.
// Accounts and many other settings cannot be converted back from their fields,
// so an external server gets the text's own settings.
type appliedText struct {
	settings block
	fields   server.Options // the values of the fields that the text changed
}

// appliedTexts maps a *server.Options to its *appliedText, from
// ApplyConfigText until writeConfig.
var appliedTexts sync.Map

// ApplyConfigText applies the text of a configuration file to opts, for an
// embedded or an external server.
func ApplyConfigText(opts *server.Options, text string) error {
	before := *opts
	if err := opts.ProcessConfigString(text); err != nil || Binary() == "" {
		return err
	}
	settings, err := conf.Parse(text)
	if err != nil {
		return err
	}
	applied := takeAppliedText(opts)
	mergeBlock(applied.settings, settings)
	for _, field := range optionFields {
		if value := field.valueIn(opts); !reflect.DeepEqual(value.Interface(), field.valueIn(&before).Interface()) {
			field.valueIn(&applied.fields).Set(value)
		}
	}
	appliedTexts.Store(opts, applied)
	return nil
}

func takeAppliedText(opts *server.Options) *appliedText {
	if applied, ok := appliedTexts.LoadAndDelete(opts); ok {
		return applied.(*appliedText)
	}
	return &appliedText{settings: block{}}
}

// optionField is an exported field of server.Options, or of a struct in it.
type optionField struct {
	name  string // for example "Cluster.Port"
	index []int
}

var optionFields = listFields(reflect.TypeFor[server.Options](), "", nil)

func listFields(structType reflect.Type, namePrefix string, indexPrefix []int) (fields []optionField) {
	for field := range structType.Fields() {
		name, index := namePrefix+field.Name, slices.Concat(indexPrefix, field.Index)
		switch {
		case !field.IsExported():
		case field.Type.Kind() == reflect.Struct:
			fields = append(fields, listFields(field.Type, name+".", index)...)
		default:
			fields = append(fields, optionField{name, index})
		}
	}
	return fields
}

func (f optionField) valueIn(opts *server.Options) reflect.Value {
	return reflect.ValueOf(opts).Elem().FieldByIndex(f.index)
}
