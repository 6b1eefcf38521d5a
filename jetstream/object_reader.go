package jetstream

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/mayfly-go/nats"
)

// ObjectReader gives random access to one version of an object. It is safe for
// concurrent use, and calls of ReadAt run in parallel.
//
// If the object is replaced or deleted, a read of chunks that are not cached
// fails with ErrObjectChanged. A range has no digest: Read fails with
// ErrDigestMismatch only if its calls have covered the object in order.
type ObjectReader interface {
	io.ReadSeekCloser
	io.ReaderAt
	// Info returns the metadata of the version being read. The error is always
	// nil, and makes an ObjectReader match ObjectResult in this method.
	Info() (*ObjectInfo, error)
}

const (
	// One read has at most this many bytes and chunks requested at once.
	readAheadBytes, readAheadChunks = 2 << 20, 64
	// The cache also keeps recent chunks, for small reads that are close together.
	chunkCacheBytes, chunkCacheChunks = 2 * readAheadBytes, 2 * readAheadChunks
)

// objectReader implements ObjectReader.
type objectReader struct {
	store  *objectStore
	info   *ObjectInfo
	index  *chunkIndex
	ctx    context.Context
	cancel context.CancelCauseFunc
	cache  chunkCache

	// cursorToken serializes Read and Seek, and guards the fields below it.
	cursorToken    chan struct{}
	position       int64
	sequentialSize int64 // the bytes read since position last jumped
	verifier       *objectVerifier
	verifyErr      error
}

// chunkFetch is a chunk that has been requested. Its goroutine exits with the
// response, or when the reader's context ends.
type chunkFetch struct {
	chunkLocation
	done chan struct{} // closed once data or err is set
	data []byte
	err  error
}

// chunkCache holds the most recently used fetches.
type chunkCache struct {
	mu      sync.Mutex
	fetches []*chunkFetch // least recently used first
	size    int64
}

// getOrAdd returns the fetch of a chunk. If it is new, the caller must complete it.
func (c *chunkCache) getOrAdd(location chunkLocation) (f *chunkFetch, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.fetches, func(f *chunkFetch) bool { return f.sequence == location.sequence })
	if isNew = i < 0; isNew {
		f = &chunkFetch{chunkLocation: location, done: make(chan struct{})}
	} else {
		f = c.removeAt(i)
	}
	c.fetches, c.size = append(c.fetches, f), c.size+f.end-f.start
	for len(c.fetches) > chunkCacheChunks || len(c.fetches) > 2 && c.size > chunkCacheBytes {
		c.removeAt(0)
	}
	return f, isNew
}

func (c *chunkCache) remove(f *chunkFetch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.fetches, f); i >= 0 {
		c.removeAt(i)
	}
}

func (c *chunkCache) removeAt(i int) *chunkFetch {
	f := c.fetches[i]
	c.fetches, c.size = slices.Delete(c.fetches, i, i+1), c.size-(f.end-f.start)
	return f
}

func (s *objectStore) Open(ctx context.Context, name string) (ObjectReader, error) {
	return s.readLatest(ctx, name, nil, func(s *objectStore, info *ObjectInfo) (ObjectReader, error) {
		verifier, err := newObjectVerifier(info)
		if err != nil {
			return nil, err
		}
		index, first, err := s.buildChunkIndex(ctx, info)
		if err != nil {
			return nil, err
		}
		r := &objectReader{store: s, info: info, index: index, verifier: verifier, cursorToken: make(chan struct{}, 1)}
		r.ctx, r.cancel = context.WithCancelCause(ctx)
		if first != nil && first.Sequence == index.locate(0).sequence {
			f, _ := r.cache.getOrAdd(index.locate(0))
			r.completeFetch(f, first, nil)
		}
		return r, nil
	})
}

func (r *objectReader) startFetch(offset int64) *chunkFetch {
	f, isNew := r.cache.getOrAdd(r.index.locate(offset))
	if isNew {
		go func() {
			m, err := r.store.getChunk(r.ctx, r.info, getRequest{Seq: f.sequence})
			r.completeFetch(f, m, err)
		}()
	}
	return f
}

func (r *objectReader) completeFetch(f *chunkFetch, m *RawStreamMsg, err error) {
	defer close(f.done)
	switch {
	case err != nil:
		f.err = err
	case m.Subject != r.store.chunkPrefix+r.info.NUID || int64(len(m.Data)) != f.end-f.start:
		f.err = fmt.Errorf("%w: message %d is not bytes %d to %d of object %q", ErrDigestMismatch, f.sequence, f.start, f.end, r.info.Name)
	default:
		f.data = m.Data
		return
	}
	r.cache.remove(f) // A later read requests it again.
}

// readRange is ReadAt that also requests the prefetchSize bytes after p.
func (r *objectReader) readRange(p []byte, offset, prefetchSize int64) (n int, err error) {
	switch {
	case r.ctx.Err() != nil:
		return 0, getObjectReadError(r.ctx)
	case offset < 0:
		return 0, fmt.Errorf("%w: offset must not be negative, got %d", nats.ErrInvalidArg, offset)
	case offset >= r.index.size:
		return 0, io.EOF
	}
	if remaining := r.index.size - offset; int64(len(p)) > remaining {
		p, err = p[:remaining], io.EOF
	}
	var requested []*chunkFetch
	requestedEnd, limit := offset, offset+min(int64(len(p))+prefetchSize, r.index.size-offset)
	for n < len(p) {
		for requestedEnd < limit && requestedEnd-offset < readAheadBytes && len(requested) < readAheadChunks {
			f := r.startFetch(requestedEnd)
			requested, requestedEnd = append(requested, f), f.end
		}
		f := requested[0]
		if <-f.done; r.ctx.Err() != nil {
			return n, getObjectReadError(r.ctx)
		} else if f.err != nil {
			return n, f.err
		}
		copied := copy(p[n:], f.data[offset-f.start:])
		n, offset, requested = n+copied, offset+int64(copied), requested[1:]
	}
	return n, err
}

func (r *objectReader) ReadAt(p []byte, offset int64) (int, error) { return r.readRange(p, offset, 0) }

func (r *objectReader) Read(p []byte) (int, error) {
	r.cursorToken <- struct{}{}
	defer func() { <-r.cursorToken }()
	if r.verifyErr != nil {
		return 0, r.verifyErr
	}
	// The read-ahead grows with sequential reading, so that a short range wastes little.
	n, err := r.readRange(p, r.position, r.sequentialSize)
	if verified := int64(r.verifier.size); r.position <= verified && verified < r.position+int64(n) {
		if r.verifyErr = r.verifier.add(p[verified-r.position : n]); r.verifyErr != nil {
			return 0, r.verifyErr
		}
	}
	r.position += int64(n)
	r.sequentialSize += int64(n)
	if n > 0 && err == io.EOF {
		err = nil
	}
	return n, err
}

func (r *objectReader) Seek(offset int64, whence int) (int64, error) {
	r.cursorToken <- struct{}{}
	defer func() { <-r.cursorToken }()
	position := offset
	switch whence {
	case io.SeekStart:
	case io.SeekCurrent:
		position += r.position
	case io.SeekEnd:
		position += r.index.size
	default:
		position = -1
	}
	if position < 0 {
		return 0, fmt.Errorf("%w: cannot seek to offset %d with whence %d", nats.ErrInvalidArg, offset, whence)
	}
	if position != r.position {
		r.position, r.sequentialSize = position, 0
	}
	return position, nil
}

func (r *objectReader) Info() (*ObjectInfo, error) { return new(*r.info), nil }

func (r *objectReader) Close() error { r.cancel(errObjectReaderClosed); return nil }
