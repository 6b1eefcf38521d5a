// Package natscontext connects with a context of the nats command: a saved set of
// server URLs, credentials, TLS files and JetStream settings.
//
// Contexts are the files nats/context/NAME.json under $XDG_CONFIG_HOME, or else
// under ~/.config, on every operating system. A setting that this package cannot
// honor is an error that matches [ErrUnsupportedSetting]. It runs no external
// program and writes no file.
package natscontext

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Load reads the context called name, or the file at name if that is an absolute
// path. An error for a context that does not exist matches [fs.ErrNotExist].
//
// An empty name means $NATS_CONTEXT, or else the context chosen by "nats context
// select". If there is neither, the result is the zero Settings, which stand for
// [nats.DefaultURL] without credentials.
func Load(name string) (Settings, error) {
	if name == "" {
		name = os.Getenv("NATS_CONTEXT")
	}
	if filepath.IsAbs(name) {
		return LoadFile(name)
	}
	directory, err := getConfigDirectory()
	if err != nil {
		return Settings{}, err
	}
	if name == "" {
		if name, err = readSelectedName(directory); name == "" {
			return Settings{}, err
		}
	}
	if strings.Contains(name, "..") || strings.ContainsAny(name, `/\`) {
		return Settings{}, fmt.Errorf(`natscontext: a context name must not contain "..", "/" or "\", got %q; for a relative path, use LoadFile`, name)
	}
	return LoadFile(filepath.Join(directory, "context", name+".json"))
}

// LoadFile reads the context in the file at path. Unknown keys are ignored.
func LoadFile(path string) (Settings, error) {
	text, err := readText(path)
	if err != nil {
		return Settings{}, err
	}
	var settings *Settings
	// Keys match as they do in the nats command. Invalid UTF-8 and duplicate keys
	// are errors, since either could silently change a credential.
	if err := json.Unmarshal(text, &settings, json.MatchCaseInsensitiveNames(true)); err != nil {
		return Settings{}, fmt.Errorf("natscontext: %s is not a context in UTF-8 JSON: %w", path, err)
	}
	if settings == nil {
		return Settings{}, fmt.Errorf("natscontext: %s holds null, expected a JSON object", path)
	}
	return *settings, nil
}

// getConfigDirectory differs from os.UserConfigDir on macOS and Windows, as the
// nats command does.
func getConfigDirectory() (string, error) {
	if directory := os.Getenv("XDG_CONFIG_HOME"); directory != "" {
		return filepath.Join(directory, "nats"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("natscontext: XDG_CONFIG_HOME is unset: %w", err)
	}
	return filepath.Join(home, ".config", "nats"), nil
}

// readSelectedName returns "" if no context is selected.
func readSelectedName(directory string) (string, error) {
	text, err := readText(filepath.Join(directory, "context.txt"))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(bytes.TrimSpace(text)), err
}

// readText returns a file's content without a UTF-8 byte order mark.
func readText(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("natscontext: %w", err)
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), nil
}
