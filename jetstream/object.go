package jetstream

import (
	"context"
	"io"
)

// ObjectStore is a handle on one bucket of objects, and is safe for concurrent
// use. An object is a named byte sequence of any size, stored in chunks.
//
// A transfer has no time limit other than its context's. It continues after a
// reconnect or a leader change, and fails after six times the default timeout
// (30 seconds) without progress.
type ObjectStore interface {
	// Put stores what reader returns up to io.EOF, in constant memory. The
	// previous version stays readable until the new one is complete, and a Put
	// that fails removes its chunks. Of concurrent puts, the last to finish wins.
	// Canceling ctx does not interrupt a blocked reader.Read.
	Put(ctx context.Context, meta ObjectMeta, reader io.Reader) (*ObjectInfo, error)
	// PutBytes is Put for a byte slice.
	PutBytes(ctx context.Context, name string, data []byte) (*ObjectInfo, error)
	// PutString is Put for a string.
	PutString(ctx context.Context, name, data string) (*ObjectInfo, error)
	// PutFile is Put for a file. The object's name is path.
	PutFile(ctx context.Context, path string) (*ObjectInfo, error)

	// Get starts reading an object, or the target of a link, in constant memory.
	// The result is usable until ctx ends. Read it to the end, or close it.
	Get(ctx context.Context, name string, opts ...GetObjectOpt) (ObjectResult, error)
	// GetBytes returns an object's verified content. It starts again if the
	// object is replaced during the read.
	GetBytes(ctx context.Context, name string, opts ...GetObjectOpt) ([]byte, error)
	// GetString is GetBytes for a string.
	GetString(ctx context.Context, name string, opts ...GetObjectOpt) (string, error)
	// GetFile is GetBytes into a temporary file, which replaces the file at path
	// only on success. A device or a named pipe is written directly.
	GetFile(ctx context.Context, name, path string, opts ...GetObjectOpt) error
	// Open gives random access to an object, or to the target of a link. The
	// reader is usable until ctx ends, and must be closed.
	Open(ctx context.Context, name string) (ObjectReader, error)

	// GetInfo returns an object's metadata, or ErrObjectNotFound. It does not follow a link.
	GetInfo(ctx context.Context, name string, opts ...GetObjectInfoOpt) (*ObjectInfo, error)
	// UpdateMeta replaces an object's name, description, headers and metadata.
	// A rename fails with ErrObjectAlreadyExists if meta.Name is in use, and
	// otherwise marks the old name as deleted.
	UpdateMeta(ctx context.Context, name string, meta ObjectMeta) error
	// Delete marks an object as deleted and removes its chunks, also in a full
	// bucket. Repeating it succeeds.
	Delete(ctx context.Context, name string) error
	// AddLink makes name refer to target, which may be in another bucket. It
	// replaces a link, but fails with ErrObjectAlreadyExists for another object.
	AddLink(ctx context.Context, name string, target *ObjectInfo) (*ObjectInfo, error)
	// AddBucketLink is AddLink for a whole bucket.
	AddBucketLink(ctx context.Context, name string, bucket ObjectStore) (*ObjectInfo, error)

	// List returns the metadata of each object once, sorted by name, or ErrNoObjectsFound.
	List(ctx context.Context, opts ...ListObjectsOpt) ([]*ObjectInfo, error)
	// Watch follows the bucket's metadata until ctx ends or the watcher is stopped.
	Watch(ctx context.Context, opts ...WatchOpt) (ObjectWatcher, error)

	// Seal makes the bucket permanently read-only, and disables its TTL.
	Seal(ctx context.Context) error
	// Status asks the server for the bucket's settings and size.
	Status(ctx context.Context) (ObjectStoreStatus, error)
}

// GetObjectOpt is an option for Get, GetBytes, GetString and GetFile.
type GetObjectOpt func(*objectQuery) error

// GetObjectInfoOpt is an option for GetInfo.
type GetObjectInfoOpt func(*objectQuery) error

// ListObjectsOpt is an option for List.
type ListObjectsOpt func(*objectQuery) error

type objectQuery struct{ showDeleted bool }

func showDeletedObjects(q *objectQuery) error { q.showDeleted = true; return nil }

// GetObjectShowDeleted reads a deleted object as empty, instead of failing with ErrObjectNotFound.
func GetObjectShowDeleted() GetObjectOpt { return showDeletedObjects }

// GetObjectInfoShowDeleted returns the metadata of a deleted object, instead of ErrObjectNotFound.
func GetObjectInfoShowDeleted() GetObjectInfoOpt { return showDeletedObjects }

// ListObjectsShowDeleted includes deleted objects.
func ListObjectsShowDeleted() ListObjectsOpt { return showDeletedObjects }

// objectStore implements ObjectStore. Each version of an object has its chunks on
// chunkPrefix + NUID. Each name has one record, on metaPrefix + the name in base64.
type objectStore struct {
	js                      *client
	stream                  *stream
	bucket                  string
	chunkPrefix, metaPrefix string
	metaKeys                *keyspace
}
