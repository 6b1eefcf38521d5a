package testserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// minLameDuckDuration is the lowest lame_duck_duration that a configuration file
// may set. The server still waits at most a second between closing two clients.
const minLameDuckDuration = 30 * time.Second

// block is a configuration file, or a block in one.
type block = map[string]any

// configKeys maps the fields of server.Options that an external server supports
// to their configuration keys. A field with an empty key needs no setting.
var configKeys = map[string]string{
	"NoLog":               "",
	"NoSigs":              "",
	"ServerName":          "server_name",
	"Host":                "host",
	"Port":                "port",
	"MaxConn":             "max_connections",
	"MaxSubs":             "max_subscriptions",
	"MaxControlLine":      "max_control_line",
	"MaxPayload":          "max_payload",
	"MaxPending":          "max_pending",
	"WriteDeadline":       "write_deadline",
	"PingInterval":        "ping_interval",
	"LameDuckDuration":    "lame_duck_duration",
	"LameDuckGracePeriod": "lame_duck_grace_period",
	"Tags":                "server_tags",
	"NoAuthUser":          "no_auth_user",
	"Username":            "authorization.user",
	"Password":            "authorization.password",
	"Authorization":       "authorization.token",
	"Users":               "authorization.users",
	"JetStream":           "jetstream.enabled",
	"StoreDir":            "jetstream.store_dir",
	"JetStreamDomain":     "jetstream.domain",
	"JetStreamMaxMemory":  "jetstream.max_memory_store",
	"JetStreamMaxStore":   "jetstream.max_file_store",
	"Cluster.Name":        "cluster.name",
	"Cluster.Host":        "cluster.host",
	"Cluster.Port":        "cluster.port",
	"Cluster.PoolSize":    "cluster.pool_size",
	"Routes":              "cluster.routes",
}

// writeConfig writes the configuration file of an external server. It fails if
// opts has a setting that it cannot convert.
func writeConfig(path string, opts *server.Options) error {
	applied, adjusted := takeAppliedText(opts), *opts
	adjusted.LameDuckDuration = max(opts.LameDuckDuration, minLameDuckDuration)
	config := applied.settings
	for _, field := range optionFields {
		value := field.valueIn(&adjusted)
		if value.IsZero() || reflect.DeepEqual(value.Interface(), field.valueIn(&applied.fields).Interface()) {
			continue
		}
		key, isSupported := configKeys[field.name]
		setting, isConverted := convertValue(value.Interface())
		if !isSupported || !isConverted {
			return fmt.Errorf("server.Options.%s cannot be passed to the binary in %s", field.name, BinaryVariable)
		}
		if key != "" {
			setKey(config, key, setting)
		}
	}
	if _, hasBlock := config["jetstream"].(block); hasBlock {
		setKey(config, "jetstream.enabled", opts.JetStream) // A block alone would enable it.
	}
	delete(config, "listen") // It would conflict with the port that a restart keeps.
	config["host"], config["port"] = opts.Host, opts.Port
	config["http"] = fmt.Sprintf("127.0.0.1:%d", server.RANDOM_PORT)

	// The configuration syntax includes JSON, except for \u escapes.
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(config); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o600)
}

// convertValue returns the configuration form of an option's value.
func convertValue(value any) (setting any, ok bool) {
	var list []any
	switch value := value.(type) {
	case time.Duration:
		return value.String(), true
	case []*url.URL:
		for _, u := range value {
			list = append(list, u.String())
		}
	case []*server.User:
		for _, user := range value {
			if !reflect.DeepEqual(*user, server.User{Username: user.Username, Password: user.Password, Permissions: user.Permissions}) {
				return nil, false
			}
			list = append(list, convertUser(user))
		}
	default:
		return value, true
	}
	return list, true
}

func convertUser(user *server.User) block {
	converted := block{"user": user.Username, "password": user.Password}
	if user.Permissions == nil {
		return converted
	}
	if publish := user.Permissions.Publish; publish != nil {
		setKey(converted, "permissions.publish", publish)
	}
	if subscribe := user.Permissions.Subscribe; subscribe != nil {
		setKey(converted, "permissions.subscribe", subscribe)
	}
	if response := user.Permissions.Response; response != nil {
		setKey(converted, "permissions.allow_responses", block{"max": response.MaxMsgs, "expires": response.Expires.String()})
	}
	return converted
}

// setKey sets a key, whose dots separate the names of nested blocks.
func setKey(config block, key string, value any) {
	for _, name := range slices.Backward(strings.Split(key, ".")) {
		value = block{name: value}
	}
	mergeBlock(config, value.(block))
}

// mergeBlock copies src into dst, and merges the nested blocks that both have.
func mergeBlock(dst, src block) {
	for key, value := range src {
		dstBlock, dstIsBlock := dst[key].(block)
		if srcBlock, srcIsBlock := value.(block); srcIsBlock && dstIsBlock {
			mergeBlock(dstBlock, srcBlock)
		} else {
			dst[key] = value
		}
	}
}
