package jetstream

import (
	"fmt"
	"slices"
)

// enumName is the JSON name and the display name of one value of an enum.
type enumName struct{ wire, display string }

// enum names the values of E, in order from zero.
type enum[E ~int | ~uint8] []enumName

func (e enum[E]) has(v E) bool { return int(v) >= 0 && int(v) < len(e) }

func (e enum[E]) display(v E) string {
	if !e.has(v) {
		return fmt.Sprintf("Unknown(%d)", v)
	}
	return e[v].display
}

func (e enum[E]) encode(v E) ([]byte, error) {
	if !e.has(v) {
		return nil, newOptionError("%d is not a %T", v, v)
	}
	return []byte(e[v].wire), nil
}

// decode gives a name that only newer servers know a value outside the enum,
// so that a listing still works and an update cannot change it by accident.
func (e enum[E]) decode(v *E, text []byte) error {
	*v = E(slices.IndexFunc(e, func(s enumName) bool { return s.wire == string(text) }))
	return nil
}

// RetentionPolicy decides when a stream removes a message.
type RetentionPolicy int

// The values of RetentionPolicy.
const (
	LimitsPolicy    RetentionPolicy = iota // when a limit of size or age is reached
	InterestPolicy                         // also when every consumer has acked it
	WorkQueuePolicy                        // also when one consumer has acked it
)

var retentions = enum[RetentionPolicy]{{"limits", "Limits"}, {"interest", "Interest"}, {"workqueue", "WorkQueue"}}

// String returns a readable name.
func (v RetentionPolicy) String() string { return retentions.display(v) }

// MarshalText writes the server's name for the value.
func (v RetentionPolicy) MarshalText() ([]byte, error) { return retentions.encode(v) }

// UnmarshalText reads the server's name for a value.
func (v *RetentionPolicy) UnmarshalText(text []byte) error { return retentions.decode(v, text) }

// DiscardPolicy decides what a full stream does.
type DiscardPolicy int

// The values of DiscardPolicy.
const (
	DiscardOld DiscardPolicy = iota // drop the oldest message
	DiscardNew                      // reject the new one
)

var discards = enum[DiscardPolicy]{{"old", "DiscardOld"}, {"new", "DiscardNew"}}

// String returns a readable name.
func (v DiscardPolicy) String() string { return discards.display(v) }

// MarshalText writes the server's name for the value.
func (v DiscardPolicy) MarshalText() ([]byte, error) { return discards.encode(v) }

// UnmarshalText reads the server's name for a value.
func (v *DiscardPolicy) UnmarshalText(text []byte) error { return discards.decode(v, text) }

// StorageType is where a stream keeps its messages.
type StorageType int

// The values of StorageType.
const (
	FileStorage   StorageType = iota // on disk
	MemoryStorage                    // in memory, until the server stops
)

var storages = enum[StorageType]{{"file", "File"}, {"memory", "Memory"}}

// String returns a readable name.
func (v StorageType) String() string { return storages.display(v) }

// MarshalText writes the server's name for the value.
func (v StorageType) MarshalText() ([]byte, error) { return storages.encode(v) }

// UnmarshalText reads the server's name for a value.
func (v *StorageType) UnmarshalText(text []byte) error { return storages.decode(v, text) }

// StoreCompression is how a stream's files are compressed.
type StoreCompression uint8

// The values of StoreCompression.
const (
	NoCompression StoreCompression = iota // not at all
	S2Compression                         // with S2
)

var compressions = enum[StoreCompression]{{"none", "None"}, {"s2", "S2"}}

// String returns a readable name.
func (v StoreCompression) String() string { return compressions.display(v) }

// MarshalText writes the server's name for the value.
func (v StoreCompression) MarshalText() ([]byte, error) { return compressions.encode(v) }

// UnmarshalText reads the server's name for a value.
func (v *StoreCompression) UnmarshalText(text []byte) error { return compressions.decode(v, text) }

// PersistModeType decides whether a publish is written before it is acked.
type PersistModeType int

// The values of PersistModeType.
const (
	DefaultPersistMode PersistModeType = iota // it is
	AsyncPersistMode                          // it may not be, so a crash can lose it
)

var persistModes = enum[PersistModeType]{{"default", "Default"}, {"async", "Async"}}

// String returns a readable name.
func (v PersistModeType) String() string { return persistModes.display(v) }

// MarshalText writes the server's name for the value.
func (v PersistModeType) MarshalText() ([]byte, error) { return persistModes.encode(v) }

// UnmarshalText reads the server's name for a value.
func (v *PersistModeType) UnmarshalText(text []byte) error { return persistModes.decode(v, text) }
