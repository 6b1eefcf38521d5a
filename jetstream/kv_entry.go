package jetstream

import "time"

// KeyValueEntry is one revision of a key.
type KeyValueEntry interface {
	Bucket() string
	Key() string
	Value() []byte
	Revision() uint64
	// Created is when the revision was stored.
	Created() time.Time
	// Delta is how many entries were pending for the watcher after this one.
	Delta() uint64
	Operation() KeyValueOp
}

// KeyValueOp is what a revision did to its key.
type KeyValueOp uint8

// The values of KeyValueOp.
const (
	KeyValuePut    KeyValueOp = iota // set its value
	KeyValueDelete                   // removed its value
	KeyValuePurge                    // removed its value and its history, or it expired
)

// The header that makes an entry a marker, and its values.
const (
	operationHeader = "KV-Operation"
	operationDelete = "DEL"
	operationPurge  = "PURGE"
)

var keyValueOps = enum[KeyValueOp]{{display: "KeyValuePutOp"}, {display: "KeyValueDeleteOp"}, {display: "KeyValuePurgeOp"}}

// String returns the name of op.
func (op KeyValueOp) String() string { return keyValueOps.display(op) }

func parseOperation(getHeader func(name string) string) KeyValueOp {
	switch op, reason := getHeader(operationHeader), getHeader(MarkerReasonHeader); {
	case op == operationDelete, reason == "Remove":
		return KeyValueDelete
	case op == operationPurge, reason == "MaxAge", reason == "Purge":
		return KeyValuePurge
	}
	return KeyValuePut
}

// entry implements KeyValueEntry.
type entry struct {
	bucket   string
	key      string
	value    []byte
	revision uint64
	delta    uint64
	created  time.Time
	op       KeyValueOp
}

// isLive reports whether e has a value. It is false for nil.
func (e *entry) isLive() bool { return e != nil && e.op == KeyValuePut }

// getRevision is zero for nil.
func (e *entry) getRevision() uint64 {
	if e == nil {
		return 0
	}
	return e.revision
}

// getSize estimates the memory that e holds.
func (e *entry) getSize() int {
	const overhead = 256
	return len(e.key) + len(e.value) + overhead
}

func (e *entry) Bucket() string        { return e.bucket }
func (e *entry) Key() string           { return e.key }
func (e *entry) Value() []byte         { return e.value }
func (e *entry) Revision() uint64      { return e.revision }
func (e *entry) Created() time.Time    { return e.created }
func (e *entry) Delta() uint64         { return e.delta }
func (e *entry) Operation() KeyValueOp { return e.op }
